// The calls that the back end makes of the CUDA runtime and cuBLAS. The tests put a model of a GPU
// behind them.
#ifndef PLIMSOLL_KERNELS_CUDA_DEVICE_H_
#define PLIMSOLL_KERNELS_CUDA_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "base/arithmetic.h"
#include "kernels/backend.h"
#include "kernels/cuda/stream.h"
#include "kernels/offload_support.h"

namespace plimsoll::cuda {

// out[t, r] = sum over c of x[t, c] * weights[r, c], summed in fp32. Strides count values.
struct GemmArgs {
  TensorType type = TensorType::kF16;  // Of both operands: F32, F16 or BF16.
  const void* weights = nullptr;
  int weight_stride = 0;
  const void* x = nullptr;
  int x_stride = 0;
  float* out = nullptr;
  int out_stride = 0;
  int tokens = 0, rows = 0, columns = 0;
  bool accumulate = false;
};

// One card with one stream. Calls that return nothing are queued, and the first failure sticks.
class Device : public Stream {
 public:
  static constexpr int kStagingSlots = 4;
  static constexpr int64_t kStagingBytes = 4 * kMiB;

  virtual const DeviceInfo& info() const = 0;
  virtual absl::StatusOr<MemoryInfo> Memory() = 0;
  virtual DeviceNetwork* network() = 0;
  // The contents are undefined.
  virtual absl::StatusOr<DeviceBuffer> Allocate(int64_t bytes) = 0;

  // kStagingBytes of pinned host memory, once what was queued before its last release is done.
  virtual std::byte* AcquireStaging(int slot) = 0;
  virtual void ReleaseStaging(int slot) = 0;
  virtual void CopyToDevice(void* device, const std::byte* staging, int64_t bytes) = 0;
  virtual void CopyToHost(std::byte* staging, const void* device, int64_t bytes) = 0;

  // As in OffloadSupport.
  virtual absl::StatusOr<DeviceBuffer> Pin(DeviceBuffer memory, int64_t bytes) = 0;
  virtual void StartUpload(int lane, std::span<const PinnedCopy> copies) = 0;
  virtual void AwaitUpload(int lane) = 0;
  virtual absl::Status OnHost(std::function<absl::Status()> work) = 0;

  virtual void Zero(void* device, int64_t bytes) = 0;
  virtual void Gemm(const GemmArgs& args) = 0;
  virtual absl::Status Synchronize() = 0;

  // As Backend::Record. Does nothing if the key has a recording.
  virtual absl::Status Record(int key, const std::function<absl::Status()>& work) = 0;
  // The key has a recording.
  virtual absl::Status Replay(int key) = 0;
  virtual void ForgetRecordings() = 0;

  PathSwitches& paths() { return paths_; }
  ProductThresholds& thresholds() { return thresholds_; }

 private:
  PathSwitches paths_;
  ProductThresholds thresholds_;
};

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_DEVICE_H_
