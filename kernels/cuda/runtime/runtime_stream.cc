#include "kernels/cuda/runtime/runtime_stream.h"

#include <utility>

#include "base/status.h"

namespace plimsoll::cuda {

absl::Status CudaStatus(cudaError_t error, std::string_view doing) {
  if (error == cudaSuccess) return absl::OkStatus();
  const bool has_no_code = error == cudaErrorNoKernelImageForDevice ||
                           error == cudaErrorInvalidDeviceFunction ||
                           error == cudaErrorUnsupportedPtxVersion;
  return {has_no_code                          ? absl::StatusCode::kUnimplemented
          : error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                               : absl::StatusCode::kUnavailable,
          fmt::format("CUDA failed while {}: {} ({})", doing, cudaGetErrorString(error),
                      cudaGetErrorName(error))};
}

absl::StatusOr<std::unique_ptr<RuntimeStream>> RuntimeStream::Create(int ordinal,
                                                                     bool can_overlap) {
  cudaStream_t stream = nullptr;
  RETURN_IF_ERROR(
      CudaStatus(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream"));
  return std::unique_ptr<RuntimeStream>(new RuntimeStream(ordinal, can_overlap, stream));
}

void RuntimeStream::Select() const {
  // A failure shows in the call that follows.
  cudaSetDevice(ordinal_);
}

cudaStream_t RuntimeStream::Use() {
  Select();
  last_may_overlap_ = false;
  return stream_.get();
}

void RuntimeStream::Launch(const Kernel& kernel, const LaunchShape& shape, const void* parameters) {
  if (!status_.ok()) return;
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;

  cudaLaunchConfig_t config{};
  config.gridDim = dim3(shape.blocks.x, shape.blocks.y, shape.blocks.z);
  config.blockDim = dim3(shape.threads);
  config.dynamicSmemBytes = shape.shared_bytes;
  config.attrs = &overlap;
  config.numAttrs = can_overlap_ && last_may_overlap_ && shape.may_overlap ? 1 : 0;
  config.stream = Use();
  void* arguments[] = {const_cast<void*>(parameters)};
  if (const cudaError_t error = cudaLaunchKernelExC(&config, kernel.entry, arguments)) {
    Check(error, fmt::format("launching {} with {} x {} x {} blocks and {} bytes of shared memory",
                             kernel.name, shape.blocks.x, shape.blocks.y, shape.blocks.z,
                             shape.shared_bytes));
  }
  last_may_overlap_ = shape.may_overlap;
}

absl::Status RuntimeStream::Synchronize() {
  Check(cudaStreamSynchronize(Use()), "running queued work");
  return status_;
}

absl::StatusOr<RuntimeStream::Recording> RuntimeStream::Record(
    const std::function<absl::Status()>& work) {
  // Relaxed, because cuBLAS and NCCL may call CUDA for their own ends meanwhile.
  RETURN_IF_ERROR(CudaStatus(cudaStreamBeginCapture(Use(), cudaStreamCaptureModeRelaxed),
                             "starting to record a step"));
  absl::Status status = work();
  status.Update(status_);
  cudaGraph_t captured = nullptr;
  status.Update(CudaStatus(cudaStreamEndCapture(Use(), &captured), "recording a step"));
  const Owned<cudaGraph_t, cudaGraphDestroy> graph(captured);
  RETURN_IF_ERROR(status);

  cudaGraphExec_t executable = nullptr;
  RETURN_IF_ERROR(CudaStatus(cudaGraphInstantiateWithFlags(&executable, graph.get(), 0),
                             "preparing a recorded step"));
  return Recording(executable);
}

absl::Status RuntimeStream::Replay(int key, const std::function<absl::Status()>& work) {
  RETURN_IF_ERROR(status_);
  if (!recordings_.contains(key)) {
    ASSIGN_OR_RETURN(Recording recording, Record(work));
    recordings_[key] = std::move(recording);
  }
  Check(cudaGraphLaunch(recordings_[key].get(), Use()), "replaying a step");
  return status_;
}

// CUDA frees a graph that is still running once it has finished.
void RuntimeStream::ForgetRecordings() {
  Select();
  recordings_.clear();
}

}  // namespace plimsoll::cuda
