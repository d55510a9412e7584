// What a GPU's back end offers to a shard that has some of its weights in host RAM.
#ifndef PLIMSOLL_KERNELS_OFFLOAD_SUPPORT_H_
#define PLIMSOLL_KERNELS_OFFLOAD_SUPPORT_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace plimsoll {

struct PinnedCopy {
  std::byte* device;
  const std::byte* pinned;
  int64_t bytes;
};

// As in Backend, calls that return nothing are queued, and their failures stick.
class OffloadSupport {
 public:
  static constexpr int kUploadLanes = 2;

  virtual ~OffloadSupport() = default;

  // Locks host memory in place, so that the card can read it by itself. The result is the same
  // memory, and waits for any upload before it is freed.
  // FailedPrecondition if the driver refuses. Uploads then work from pageable memory, but block.
  virtual absl::StatusOr<DeviceBuffer> Pin(DeviceBuffer memory, int64_t bytes) = 0;

  // The copies start after all that is queued, and run beside what is queued later. A lane holds
  // one upload at a time.
  virtual void StartUpload(int lane, std::span<const PinnedCopy> copies) = 0;
  // Makes what is queued later wait for the lane's upload, if it has one.
  virtual void AwaitUpload(int lane) = 0;

  // Turns `count` matrices from the CPU back end's packing into the card's own, and copies their
  // biases. Both stacks are in device memory, and have one shape and type.
  virtual void Repack(const MatrixStack& from, const MatrixStack& to, int count) = 0;

  // Calls `work`, which may wait for the card and queue anything but a collective. Within
  // Backend::Record it is kept instead: the graph is cut here, and each replay calls it between the
  // two segments. So it alone may do different things from one replay to the next.
  virtual absl::Status OnHost(std::function<absl::Status()> work) = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_OFFLOAD_SUPPORT_H_
