#include "kernels/cuda/runtime/runtime_stream.h"

#include <thread>
#include <utility>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/status.h"

namespace plimsoll::cuda {
namespace {

// A wait spins at first, since a token's latency includes it. A long one lets the core go.
constexpr absl::Duration kLongestSpin = absl::Milliseconds(200);
constexpr absl::Duration kPollPeriod = absl::Milliseconds(1);

}  // namespace

absl::Status CudaStatus(cudaError_t error, std::string_view doing) {
  if (error == cudaSuccess) return absl::OkStatus();
  const bool has_no_code =
      error == cudaErrorNoKernelImageForDevice || error == cudaErrorInvalidDeviceFunction ||
      error == cudaErrorSymbolNotFound || error == cudaErrorJitCompilerNotFound ||
      error == cudaErrorUnsupportedPtxVersion;
  return {has_no_code                          ? absl::StatusCode::kUnimplemented
          : error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                               : absl::StatusCode::kUnavailable,
          fmt::format("CUDA failed while {}: {} ({})", doing, cudaGetErrorString(error),
                      cudaGetErrorName(error))};
}

absl::StatusOr<std::unique_ptr<RuntimeStream>> RuntimeStream::Create(int ordinal) {
  cudaStream_t stream = nullptr;
  RETURN_IF_ERROR(
      CudaStatus(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream"));
  return std::unique_ptr<RuntimeStream>(new RuntimeStream(ordinal, stream));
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
  config.numAttrs = last_may_overlap_ && shape.may_overlap ? 1 : 0;
  config.stream = Use();
  void* arguments[] = {const_cast<void*>(parameters)};
  if (const cudaError_t error = cudaLaunchKernelExC(&config, kernel.entry, arguments)) {
    Check(error, fmt::format("launching {} with {} x {} x {} blocks and {} bytes of shared memory",
                             kernel.name, shape.blocks.x, shape.blocks.y, shape.blocks.z,
                             shape.shared_bytes));
  }
  last_may_overlap_ = shape.may_overlap;
}

absl::Status RuntimeStream::Await() {
  cudaStream_t stream = Use();
  if (peers_ == nullptr || peers_->empty()) {
    Check(cudaStreamSynchronize(stream), "running queued work");
    return absl::OkStatus();
  }
  const absl::Time start = MonotonicNow();
  for (absl::Time next_check = start;;) {
    const cudaError_t state = cudaStreamQuery(stream);
    if (state != cudaErrorNotReady) {
      Check(state, "running queued work");
      return peers_->Check();
    }
    const absl::Time now = MonotonicNow();
    if (now >= next_check) {
      RETURN_IF_ERROR(peers_->Check());
      next_check = now + kPollPeriod;
    }
    now - start < kLongestSpin ? std::this_thread::yield() : absl::SleepFor(kPollPeriod);
  }
}

absl::Status RuntimeStream::Synchronize() {
  const absl::Status of_peers = Await();
  return status_.ok() ? of_peers : status_;
}

void RuntimeStream::Drain() {
  if (peers_ != nullptr) peers_->RejoinAll();
  if (Await().ok()) return;
  peers_->Abort();
  Check(cudaStreamSynchronize(Use()), "giving up its links");
}

absl::Status RuntimeStream::BeginSegment() {
  // Relaxed, because cuBLAS and NCCL may call CUDA for their own ends meanwhile.
  RETURN_IF_ERROR(CudaStatus(cudaStreamBeginCapture(Use(), cudaStreamCaptureModeRelaxed),
                             "starting to record a step"));
  is_segment_open_ = true;
  return absl::OkStatus();
}

absl::Status RuntimeStream::EndSegment(absl::Status status) {
  // Nothing has run, so no harm is done to the card. A fault of its own shows at the next wait.
  if (!status_.ok()) status = std::exchange(status_, absl::OkStatus());
  if (!std::exchange(is_segment_open_, false)) return status;
  cudaGraph_t captured = nullptr;
  status.Update(CudaStatus(cudaStreamEndCapture(Use(), &captured), "recording a step"));
  const Owned<cudaGraph_t, cudaGraphDestroy> graph(captured);
  RETURN_IF_ERROR(status);

  cudaGraphExec_t executable = nullptr;
  RETURN_IF_ERROR(CudaStatus(cudaGraphInstantiateWithFlags(&executable, graph.get(), 0),
                             "preparing a recorded step"));
  capturing_->emplace_back().graph.reset(executable);
  // Otherwise the first replay would take the graph's device memory, and might not get it.
  return CudaStatus(cudaGraphUpload(executable, Use()), "uploading a recorded step");
}

absl::StatusOr<RuntimeStream::Recording> RuntimeStream::Capture(
    const std::function<absl::Status()>& work) {
  RETURN_IF_ERROR(BeginSegment());
  Recording recording;
  capturing_ = &recording;
  const absl::Status status = EndSegment(work());
  capturing_ = nullptr;
  RETURN_IF_ERROR(status);
  return recording;
}

absl::Status RuntimeStream::OnHost(std::function<absl::Status()> work) {
  if (capturing_ == nullptr) return work();
  // A failure is kept for the end of the recording. Capturing goes on meanwhile, since a collective
  // that was not captured would run.
  Check(EndSegment(absl::OkStatus()));
  if (status_.ok()) capturing_->back().then = std::move(work);
  Check(BeginSegment());
  return absl::OkStatus();
}

absl::Status RuntimeStream::Record(int key, const std::function<absl::Status()>& work) {
  RETURN_IF_ERROR(status_);
  if (recordings_.contains(key)) return absl::OkStatus();
  absl::StatusOr<Recording> recording = Capture(work);
  if (!recording.ok()) {
    cudaGetLastError();  // Clears it, or cuBLAS would report it as its own.
    return recording.status();
  }
  recordings_[key] = *std::move(recording);
  return absl::OkStatus();
}

absl::Status RuntimeStream::Replay(int key) {
  for (const Segment& segment : recordings_.at(key)) {
    Check(cudaGraphLaunch(segment.graph.get(), Use()), "replaying a step");
    if (status_.ok() && segment.then) RETURN_IF_ERROR(segment.then());
  }
  return status_;
}

// CUDA frees a graph that is still running once it has finished.
void RuntimeStream::ForgetRecordings() {
  Select();
  recordings_.clear();
}

}  // namespace plimsoll::cuda
