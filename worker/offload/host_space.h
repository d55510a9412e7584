#ifndef PLIMSOLL_WORKER_OFFLOAD_HOST_SPACE_H_
#define PLIMSOLL_WORKER_OFFLOAD_HOST_SPACE_H_

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kernels/backend.h"
#include "shard/offload_layout.h"
#include "worker/offload/expert_cache.h"

namespace plimsoll {

// Gate, up and down.
using PartStacks = std::array<MatrixStack, MovableBlock::kMatrices>;

// The regions count from `base`, which may be in either memory space.
PartStacks StacksAt(std::byte* base, const MovableBlock& block, const PartRegions& regions);

// What a GPU's shard has in host RAM. It lives exactly as long as the shard's weights on the card,
// since the caches say what those are.
struct HostSpace {
  // Makes the one allocation, and pins it for `card`, which must outlive the result. If the driver
  // refuses, it warns and leaves the memory pageable.
  static absl::StatusOr<std::unique_ptr<HostSpace>> Allocate(const Shard& shard,
                                                             const OffloadLayout& layout,
                                                             Backend& card);

  template <typename T>
  T* At(const Region& region) const {
    return reinterpret_cast<T*>(memory.get() + region.offset);
  }

  std::unique_ptr<Backend> cpu;  // With its workspace.
  DeviceBuffer memory;
  DeviceBuffer pinning;             // Unpins `memory`, and so goes first. Null if that is pageable.
  std::vector<ExpertCache> caches;  // [the shard's layers]
  absl::Duration cpu_time;          // What `cpu` has taken in the step that is in hand.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_OFFLOAD_HOST_SPACE_H_
