#ifndef PLIMSOLL_KERNELS_CHECK_FIXTURE_H_
#define PLIMSOLL_KERNELS_CHECK_FIXTURE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/check/random_weights.h"

namespace plimsoll {

// Seeded inputs on a back end. After Reset, the same calls give the same values on any back end.
class Fixture {
 public:
  // The largest sizes that a case may use.
  static constexpr WorkspaceShape kShape = {.step_tokens = 160,
                                            .sampled_rows = 8,
                                            .matrix_rows = 512,
                                            .matrix_columns = 4352,
                                            .heads = 18,
                                            .head_dim = kMaxHeadDim,
                                            .vocab = 2500,
                                            .experts = 6,
                                            .active_experts = 2,
                                            .expert_width = 256,
                                            .hidden = 256,
                                            .row_width = kMaxRowWidth};

  // Takes 16 MiB of the device, and its workspace. The back end must outlive the fixture.
  static absl::StatusOr<std::unique_ptr<Fixture>> Create(Backend& backend);
  ~Fixture();

  Backend& backend() { return backend_; }

  // Takes back all that was handed out, and forgets recordings.
  void Reset();

  template <typename T>
  T* Put(const std::vector<T>& values) {
    const int64_t bytes = std::ssize(values) * sizeof(T);
    std::byte* device = Take(bytes);
    backend_.CopyIn(device, values.data(), bytes);
    return reinterpret_cast<T*>(device);
  }

  float* RandomFloats(int64_t count, float rms = 1);
  // Full of NaN, so that a value which is never written shows.
  float* Output(int64_t count);
  RmsNorm RandomNorm(int width);
  // With a bias. Inputs of size 1 give products of about size 1.
  Matrix RandomMatrix(TensorType type, int rows, int columns, bool has_column_order = false);
  MatrixStack RandomStack(TensorType type, int count, int rows, int columns);
  // Zeroed.
  std::byte* Take(int64_t bytes);

 private:
  Fixture(Backend& backend, DeviceBuffer memory) : backend_(backend), memory_(std::move(memory)) {}

  Backend& backend_;
  const DeviceBuffer memory_;
  int64_t used_bytes_ = 0;
  Random random_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_CHECK_FIXTURE_H_
