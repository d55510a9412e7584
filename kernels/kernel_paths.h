#ifndef PLIMSOLL_KERNELS_KERNEL_PATHS_H_
#define PLIMSOLL_KERNELS_KERNEL_PATHS_H_

#include <bitset>
#include <iterator>
#include <string_view>

namespace plimsoll {

// The ways in which a GPU can do a piece of work. Each has a twin that takes over when it is off.
// The most elaborate come first, since those are suspected first.
enum class KernelPath {
  kOverlap,
  kGraphs,
  kSampleSlices,
  kAttentionTiles,
  kAttentionSplit,
  kDeltaChunks,
  kPrefetch,
  kExpertsInInt8,
  kExpertsOnTensorCores,
  kExpertsByToken,
  kExpertsInFloats,
  kHeadsInMatvec,
  kInt8Matmul,
  kMatmul,
  kBlas,
  kMatvec,
};

// By KernelPath. They are stored, as the first-run check's verdict.
inline constexpr std::string_view kKernelPathNames[] = {"overlapped launches",
                                                        "graphs",
                                                        "sampling in slices",
                                                        "tiled attention",
                                                        "split attention",
                                                        "chunked delta rule",
                                                        "prefetching across kernels",
                                                        "int8 experts",
                                                        "tensor-core experts",
                                                        "experts by token",
                                                        "fp32 experts",
                                                        "heads finished in their product",
                                                        "int8 products",
                                                        "tensor-core products",
                                                        "cuBLAS products",
                                                        "matrix-vector products"};

inline constexpr int kKernelPaths = std::size(kKernelPathNames);
static_assert(kKernelPaths == static_cast<int>(KernelPath::kMatvec) + 1);

using PathSet = std::bitset<kKernelPaths>;

constexpr PathSet Only(KernelPath path) { return {1ull << static_cast<int>(path)}; }

// Which paths a back end may take, and which it has taken.
struct PathSwitches {
  bool IsOn(KernelPath path) const { return (off & Only(path)).none(); }

  // Whether the path is on. If so, it counts as taken.
  bool Take(KernelPath path) {
    if (IsOn(path)) taken |= Only(path);
    return IsOn(path);
  }

  PathSet off;
  PathSet taken;
  // An operation was left undone, because every path that could do it is off. The back end's waits
  // fail while this is set.
  bool ran_out = false;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_KERNEL_PATHS_H_
