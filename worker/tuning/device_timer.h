#ifndef PLIMSOLL_WORKER_TUNING_DEVICE_TIMER_H_
#define PLIMSOLL_WORKER_TUNING_DEVICE_TIMER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace plimsoll {

// Times operations on made-up weights. Their results mean nothing.
class DeviceTimer {
 public:
  // Several times any processor's or card's cache.
  static constexpr int64_t kMostWeightBytes = 512 * kMiB;
  static constexpr int kOutputs = 4;

  // Takes the back end's workspace, which must be free. The back end must outlive the timer.
  static absl::StatusOr<std::unique_ptr<DeviceTimer>> Create(Backend& backend,
                                                             const WorkspaceShape& shape,
                                                             int64_t weight_bytes);
  ~DeviceTimer() { backend_.SetWorkspace(nullptr, {}); }

  // The weights are handed out in a circle, so what comes next was read longest ago. They may be
  // read as any type, and are never written.
  std::byte* ColdBytes(int64_t bytes);
  Matrix ColdMatrix(TensorType type, int rows, int columns);

  // Each is [step_tokens, the larger of matrix_rows and matrix_columns].
  const float* input() const { return FloatsAt(0); }
  float* output(int index = 0) const { return FloatsAt(1 + index); }

  // What one call of `work` takes, which queues operations. A short one is repeated, and on a GPU
  // replayed from a graph, as a step would be.
  absl::StatusOr<double> Seconds(const std::function<void()>& work);

 private:
  DeviceTimer(Backend& backend, const WorkspaceShape& shape, int64_t weight_bytes);

  float* FloatsAt(int index) const {
    return reinterpret_cast<float*>(memory_.get() + weight_bytes_ + index * buffer_bytes_);
  }
  // Also forgets the graphs.
  void LendWorkspace();
  template <typename T>
  void Fill(void* device, int64_t bytes, const std::vector<T>& pattern);

  Backend& backend_;
  const WorkspaceShape shape_;
  const int64_t weight_bytes_;
  const int64_t buffer_bytes_;
  DeviceBuffer memory_;  // The weights, the input, the outputs and the workspace.
  int64_t next_weight_ = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_TUNING_DEVICE_TIMER_H_
