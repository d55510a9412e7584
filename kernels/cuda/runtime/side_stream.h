// A second stream, on which transfers run beside the main stream's arithmetic.
#ifndef PLIMSOLL_KERNELS_CUDA_RUNTIME_SIDE_STREAM_H_
#define PLIMSOLL_KERNELS_CUDA_RUNTIME_SIDE_STREAM_H_

#include <memory>

#include "kernels/communicator.h"
#include "kernels/cuda/runtime/runtime_stream.h"

namespace plimsoll::cuda {

// Failures stick to the main stream, which must outlive it.
class SideStream {
 public:
  static absl::StatusOr<std::unique_ptr<SideStream>> Create(RuntimeStream& main);

  // The stream, made to wait for all that the main one holds.
  cudaStream_t Fork();
  // Notes that the lane's work has been queued.
  void Mark(int lane);
  // Makes the main stream wait for that work.
  void Rejoin(int lane);

 private:
  using Event = Owned<cudaEvent_t, cudaEventDestroy>;

  explicit SideStream(RuntimeStream& main) : main_(main) {}

  RuntimeStream& main_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Event forked_;
  Event finished_[Communicator::kLanes];
  bool is_aside_[Communicator::kLanes] = {};
};

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_RUNTIME_SIDE_STREAM_H_
