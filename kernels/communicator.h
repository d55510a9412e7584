#ifndef PLIMSOLL_KERNELS_COMMUNICATOR_H_
#define PLIMSOLL_KERNELS_COMMUNICATOR_H_

#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace plimsoll {

struct Transfer {
  enum Direction { kSend, kReceive };
  Direction direction;
  int peer;    // Its rank.
  void* data;  // Device memory.
  int64_t bytes;
};

// Moves device memory between the ranks of a group, in order with the back end's operations.
// After an error the communicator is of no further use.
class Communicator {
 public:
  // How many transfers can be aside at once.
  static constexpr int kLanes = 2;

  virtual ~Communicator() = default;

  // For a library that adds on the host: room for each rank's part of the largest AllReduce.
  virtual void LendScratch(float* /*scratch*/) {}
  // Replaces `data` with its sum over all ranks. Every rank gets the same bits.
  virtual absl::Status AllReduce(float* data, int64_t count) = 0;
  // The same for BF16 values, which only GPUs sum. Each addition rounds to that type.
  virtual absl::Status AllReduceBf16(uint16_t* /*data*/, int64_t /*count*/) {
    return absl::InternalError("this link cannot sum 16-bit values");
  }
  // Runs the transfers together. Those between two ranks are matched in order.
  virtual absl::Status Exchange(std::span<const Transfer> transfers) = 0;

  // Calls `transfer`, which uses this communicator. On a GPU it starts after all that is queued,
  // but what is queued next runs beside it, and Backend::Synchronize does not wait for it. So
  // nothing may touch its memory, or use the communicator in the usual way, until Rejoin. Not for
  // graphs.
  virtual absl::Status Aside(int /*lane*/, absl::FunctionRef<absl::Status()> transfer) {
    return transfer();
  }
  // What is queued from now on waits for the lane's last transfer, if there was one.
  virtual void Rejoin(int /*lane*/) {}
};

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_COMMUNICATOR_H_
