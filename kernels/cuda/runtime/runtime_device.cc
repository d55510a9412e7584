// A real card, through the CUDA runtime.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <utility>

#include "absl/strings/escaping.h"
#include "base/size.h"
#include "base/status.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/module_entry.h"
#include "kernels/cuda/runtime/blas.h"
#include "kernels/cuda/runtime/driver_memory.h"
#include "kernels/cuda/runtime/nccl_network.h"
#include "kernels/cuda/runtime/runtime_stream.h"
#include "kernels/cuda/runtime/side_stream.h"

namespace plimsoll::cuda {
namespace {

// 0 if the card does not say.
int Attribute(cudaDeviceAttr attribute, int ordinal) {
  int value = 0;
  cudaDeviceGetAttribute(&value, attribute, ordinal);
  return value;
}

// 12040 for 12.4.
int VersionBy(cudaError_t (*ask)(int*)) {
  int version = 0;
  ask(&version);
  return version;
}

DeviceInfo Describe(const cudaDeviceProp& card, int ordinal) {
  const std::string hex = absl::BytesToHexString({card.uuid.bytes, sizeof(card.uuid.bytes)});
  return {.kind = DeviceKind::kCuda,
          .name = card.name,
          .uuid = fmt::format("GPU-{}-{}-{}-{}-{}", hex.substr(0, 8), hex.substr(8, 4),
                              hex.substr(12, 4), hex.substr(16, 4), hex.substr(20)),
          .compute_capability = card.major * 10 + card.minor,
          .multiprocessors = card.multiProcessorCount,
          // Two transfers a cycle, of a clock that is given in kHz.
          .bandwidth_bytes_per_second =
              2e3 * Attribute(cudaDevAttrMemoryClockRate, ordinal) * card.memoryBusWidth / 8,
          // The driver limits a kernel's time on a card that draws a screen.
          .has_display = Attribute(cudaDevAttrKernelExecTimeout, ordinal) != 0,
          .driver_release = DriverRelease(),
          .driver_cuda_version = VersionBy(cudaDriverGetVersion),
          .cuda_version = VersionBy(cudaRuntimeGetVersion),
          .nccl_version = NcclVersion()};
}

// Loads every kernel now, while memory is being measured and no collective is running.
absl::StatusOr<DeviceLimits> LoadKernels(const cudaDeviceProp& card) {
  DeviceLimits limits{.multiprocessors = card.multiProcessorCount,
                      .shared_bytes_per_block = static_cast<int>(
                          std::max(card.sharedMemPerBlock, card.sharedMemPerBlockOptin)),
                      .l2_bytes = card.l2CacheSize};
  for (const Kernel& kernel : AllKernels()) {
    const std::string doing = fmt::format("loading the {} kernel", kernel.name);
    cudaFuncAttributes attributes{};
    RETURN_IF_ERROR(CudaStatus(cudaFuncGetAttributes(&attributes, kernel.entry), doing));
    limits.architecture = attributes.ptxVersion;
    if (card.sharedMemPerBlockOptin <= card.sharedMemPerBlock) continue;
    limits.shared_bytes_per_block =
        std::min(limits.shared_bytes_per_block,
                 static_cast<int>(card.sharedMemPerBlockOptin - attributes.sharedSizeBytes));
    RETURN_IF_ERROR(
        CudaStatus(cudaFuncSetAttribute(kernel.entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                        limits.shared_bytes_per_block),
                   doing));
  }
  return limits;
}

bool CanOverlapKernels(const DeviceLimits& limits, const DeviceInfo& info) {
  // Graphs record overlapping launches from CUDA 12.3 on.
  return limits.overlaps_kernels() &&
         std::min(info.driver_cuda_version, info.cuda_version) >= 12030 &&
         std::getenv("PLIMSOLL_CUDA_NO_OVERLAP") == nullptr;
}

class RuntimeDevice final : public Device {
 public:
  static absl::StatusOr<std::unique_ptr<RuntimeDevice>> Open(int ordinal) {
    auto device = std::make_unique<RuntimeDevice>();
    cudaDeviceProp card{};
    RETURN_IF_ERROR(CudaStatus(cudaGetDeviceProperties(&card, ordinal), "opening the card"));
    device->info_ = Describe(card, ordinal);
    device->free_bytes_before_ = FreeBytesByDriver(device->info_.uuid);
    RETURN_IF_ERROR(CudaStatus(cudaSetDevice(ordinal), "creating a context"));
    ASSIGN_OR_RETURN(device->limits_, LoadKernels(card));
    device->info_.overlaps_kernels = CanOverlapKernels(device->limits_, device->info_);
    ASSIGN_OR_RETURN(device->stream_, RuntimeStream::Create(ordinal));
    for (StagingSlot& slot : device->staging_) {
      void* memory = nullptr;
      RETURN_IF_ERROR(CudaStatus(cudaMallocHost(&memory, kStagingBytes), "pinning host memory"));
      slot.memory.reset(memory);
      cudaEvent_t event = nullptr;
      RETURN_IF_ERROR(CudaStatus(cudaEventCreateWithFlags(&event, cudaEventDisableTiming),
                                 "creating an event"));
      slot.released.reset(event);
    }
    ASSIGN_OR_RETURN(device->blas_, Blas::Create(*device->stream_, device->limits_));
    device->network_ =
        CreateNcclNetwork(*device->stream_, static_cast<int64_t>(card.totalGlobalMem));
    return device;
  }

  // Without the driver's figures this stays 0: the plan then shows less, and fits the same.
  void MeasureContext() {
    const std::optional<int64_t> free_bytes = FreeBytesByDriver(info_.uuid);
    if (free_bytes_before_ && free_bytes) {
      info_.context_bytes = std::max<int64_t>(0, *free_bytes_before_ - *free_bytes);
    }
  }

  const DeviceLimits& limits() const override { return limits_; }
  const DeviceInfo& info() const override { return info_; }
  DeviceNetwork* network() override { return network_.get(); }

  absl::StatusOr<MemoryInfo> Memory() override {
    stream_->Select();
    size_t free = 0, total = 0;
    RETURN_IF_ERROR(CudaStatus(cudaMemGetInfo(&free, &total), "asking for free memory"));
    return MemoryInfo{static_cast<int64_t>(total), static_cast<int64_t>(free)};
  }

  absl::StatusOr<DeviceBuffer> Allocate(int64_t bytes) override {
    stream_->Select();
    void* memory = nullptr;
    const absl::Status status =
        CudaStatus(cudaMalloc(&memory, std::max<int64_t>(bytes, 1)), "allocating");
    if (absl::IsResourceExhausted(status)) {
      ASSIGN_OR_RETURN(const MemoryInfo now, Memory());
      return ResourceExhausted(
          "{} has {} MiB free, too little for {} MiB; if another program took some, raise "
          "--reserve",
          info_.name, now.free_bytes / kMiB, CeilDiv(bytes, kMiB));
    }
    RETURN_IF_ERROR(status);
    // cudaFree waits for the work that is queued.
    return DeviceBuffer(static_cast<std::byte*>(memory), [this](std::byte* data) {
      stream_->Drain();
      cudaFree(data);
    });
  }

  std::byte* AcquireStaging(int slot) override {
    stream_->Select();
    stream_->Check(cudaEventSynchronize(staging_[slot].released.get()), "waiting for an upload");
    return static_cast<std::byte*>(staging_[slot].memory.get());
  }

  void ReleaseStaging(int slot) override {
    stream_->Check(cudaEventRecord(staging_[slot].released.get(), stream_->Use()), "uploading");
  }

  void CopyToDevice(void* device, const std::byte* staging, int64_t bytes) override {
    stream_->Check(cudaMemcpyAsync(device, staging, bytes, cudaMemcpyHostToDevice, stream_->Use()),
                   "copying to the card");
  }

  void CopyToHost(std::byte* staging, const void* device, int64_t bytes) override {
    stream_->Check(cudaMemcpyAsync(staging, device, bytes, cudaMemcpyDeviceToHost, stream_->Use()),
                   "copying from the card");
  }

  absl::StatusOr<DeviceBuffer> Pin(DeviceBuffer memory, int64_t bytes) override {
    static_assert(OffloadSupport::kUploadLanes <= Communicator::kLanes);
    if (uploads_ == nullptr) {
      ASSIGN_OR_RETURN(uploads_, SideStream::Create(*stream_));
    }
    stream_->Select();
    if (const cudaError_t error = cudaHostRegister(memory.get(), bytes, cudaHostRegisterDefault)) {
      cudaGetLastError();  // Clears it, or cuBLAS would report it as its own.
      return absl::FailedPreconditionError(
          Message(CudaStatus(error, fmt::format("pinning {} of host RAM", FormatSize(bytes)))));
    }
    const auto free = memory.get_deleter();
    return DeviceBuffer(memory.release(), [this, free](std::byte* data) {
      for (int lane = 0; lane < OffloadSupport::kUploadLanes; ++lane) AwaitUpload(lane);
      stream_->Drain();
      cudaHostUnregister(data);
      free(data);
    });
  }

  void StartUpload(int lane, std::span<const PinnedCopy> copies) override {
    cudaStream_t side = uploads_->Fork();
    for (const auto& [device, pinned, bytes] : copies) {
      stream_->Check(cudaMemcpyAsync(device, pinned, bytes, cudaMemcpyHostToDevice, side),
                     "copying weights to the card");
    }
    uploads_->Mark(lane);
  }

  void AwaitUpload(int lane) override { uploads_->Rejoin(lane); }

  absl::Status OnHost(std::function<absl::Status()> work) override {
    return stream_->OnHost(std::move(work));
  }

  void Zero(void* device, int64_t bytes) override {
    stream_->Check(cudaMemsetAsync(device, 0, bytes, stream_->Use()), "zeroing memory");
  }

  void Launch(const Kernel& kernel, const LaunchShape& shape, const void* parameters) override {
    LaunchShape allowed = shape;
    allowed.may_overlap =
        shape.may_overlap && info_.overlaps_kernels && paths().Take(KernelPath::kOverlap);
    stream_->Launch(kernel, allowed, parameters);
  }

  void Gemm(const GemmArgs& args) override { blas_->Gemm(args); }
  absl::Status Synchronize() override { return stream_->Synchronize(); }

  absl::Status Record(int key, const std::function<absl::Status()>& work) override {
    return stream_->Record(key, work);
  }

  absl::Status Replay(int key) override { return stream_->Replay(key); }
  void ForgetRecordings() override { stream_->ForgetRecordings(); }

 private:
  struct StagingSlot {
    Owned<void*, cudaFreeHost> memory;
    Owned<cudaEvent_t, cudaEventDestroy> released;
  };

  DeviceInfo info_;
  std::optional<int64_t> free_bytes_before_;
  DeviceLimits limits_;
  std::unique_ptr<RuntimeStream> stream_;
  StagingSlot staging_[kStagingSlots];
  std::unique_ptr<SideStream> uploads_;  // From the first Pin on.
  std::unique_ptr<Blas> blas_;
  std::unique_ptr<DeviceNetwork> network_;
};

}  // namespace
}  // namespace plimsoll::cuda

void PlimsollDescribeCudaBuild(plimsoll::CudaBuild& build) {
  build = {plimsoll::cuda::VersionBy(cudaRuntimeGetVersion), PLIMSOLL_CUDA_BUILT_FOR};
}

void PlimsollCreateCudaBackend(int ordinal,
                               absl::StatusOr<std::unique_ptr<plimsoll::Backend>>& backend) {
  auto device = plimsoll::cuda::RuntimeDevice::Open(ordinal);
  if (device.ok()) {
    plimsoll::cuda::RuntimeDevice& card = **device;
    backend = plimsoll::cuda::CreateBackendOn(*std::move(device));
    if (backend.ok()) card.MeasureContext();
  } else {
    backend = device.status();
  }
}
