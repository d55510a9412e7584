// Reads memory and nothing else, to measure the bandwidth that decoding is compared with.
#include "kernels/cuda/common/kernel.cuh"
#include "kernels/cuda/launchers.h"

namespace plimsoll::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kLoads = 4;                     // That a thread has in flight.
constexpr int kBlocksPerMultiprocessor = 24;  // Whole waves, whether 4, 6 or 8 blocks fit.

struct ReadThroughParameters {
  static constexpr char kName[] = "read through";
  const uint4* vectors;
  int64_t count;
  int64_t stride;
  uint32_t* sink;  // Always null, which the compiler cannot know, so it keeps the loads.
};

PLIMSOLL_KERNEL(kThreads, 1)
void ReadThroughKernel(const ReadThroughParameters p) {
  uint32_t digest = 0;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + Thread(); i < p.count; i += kLoads * p.stride) {
    uint4 vectors[kLoads];
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const int64_t index = i + load * p.stride;
      vectors[load] = LoadOnce<uint4>(p.vectors + (index < p.count ? index : i));
    }
    for (const uint4& vector : vectors) digest ^= vector.x ^ vector.y ^ vector.z ^ vector.w;
  }
  // Every lane's digest is needed before the test, so the loop cannot be moved behind it.
  digest = WarpReduce(digest, Plus{});
  if (p.sink != nullptr) *p.sink = digest;
}

}  // namespace

void LaunchReadThrough(Stream& stream, const std::byte* data, int64_t bytes) {
  const int blocks = kBlocksPerMultiprocessor * stream.limits().multiprocessors;
  LaunchShape shape{{blocks}, kThreads};
  shape.may_overlap = false;
  Launch<ReadThroughKernel>(stream, shape,
                            ReadThroughParameters{reinterpret_cast<const uint4*>(data),
                                                  bytes / static_cast<int64_t>(sizeof(uint4)),
                                                  int64_t{blocks} * kThreads, nullptr});
}

}  // namespace plimsoll::cuda
