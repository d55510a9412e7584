#include "kernels/cuda/runtime/side_stream.h"

#include <utility>

#include "base/status.h"

namespace plimsoll::cuda {
namespace {

// CUDA clamps this to its highest. A collective then takes the next multiprocessors that fall free,
// and its peers do not wait for a whole product to end.
constexpr int kTransferPriority = -100;

}  // namespace

absl::StatusOr<std::unique_ptr<SideStream>> SideStream::Create(RuntimeStream& main) {
  std::unique_ptr<SideStream> side(new SideStream(main));
  main.Select();
  cudaStream_t stream = nullptr;
  RETURN_IF_ERROR(
      CudaStatus(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, kTransferPriority),
                 "creating a stream for transfers"));
  side->stream_.reset(stream);
  const auto create = [](Event& owner) {
    cudaEvent_t event = nullptr;
    const cudaError_t error = cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    owner.reset(event);
    return CudaStatus(error, "creating an event");
  };
  RETURN_IF_ERROR(create(side->forked_));
  for (Event& event : side->finished_) RETURN_IF_ERROR(create(event));
  return side;
}

cudaStream_t SideStream::Fork() {
  main_.Check(cudaEventRecord(forked_.get(), main_.Use()), "starting a transfer");
  main_.Check(cudaStreamWaitEvent(stream_.get(), forked_.get(), 0), "starting a transfer");
  return stream_.get();
}

void SideStream::Mark(int lane) {
  main_.Check(cudaEventRecord(finished_[lane].get(), stream_.get()), "queueing a transfer");
  is_aside_[lane] = true;
}

void SideStream::Rejoin(int lane) {
  if (!std::exchange(is_aside_[lane], false)) return;
  main_.Check(cudaStreamWaitEvent(main_.Use(), finished_[lane].get(), 0), "waiting for a transfer");
}

}  // namespace plimsoll::cuda
