#include "worker/tuning/device_timer.h"

#include <algorithm>
#include <cmath>

#include "base/clock.h"
#include "base/status.h"
#include "kernels/check/random_weights.h"
#include "kernels/footprint.h"

namespace plimsoll {
namespace {

constexpr int kMostRepeats = 128;

// Read as any type, in any packing, these bytes give finite values and no denormal products, which
// some processors are slow at. So one filling serves every type.
std::vector<uint8_t> BytesOfAnyType(Random& random) {
  std::vector<uint8_t> bytes(256 * kKiB);
  for (uint8_t& byte : bytes) byte = 0x44 + random() % 8;
  return bytes;
}

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceTimer>> DeviceTimer::Create(Backend& backend,
                                                                 const WorkspaceShape& shape,
                                                                 int64_t weight_bytes) {
  std::unique_ptr<DeviceTimer> timer(new DeviceTimer(backend, shape, weight_bytes));
  ASSIGN_OR_RETURN(timer->memory_,
                   backend.Allocate(timer->weight_bytes_ + (1 + kOutputs) * timer->buffer_bytes_ +
                                    WorkspaceBytes(backend.info().kind, shape)));
  Random random;
  timer->Fill(timer->memory_.get(), timer->weight_bytes_, BytesOfAnyType(random));
  timer->Fill(timer->FloatsAt(0), timer->buffer_bytes_, RandomFloats(random, 64 * kKiB));
  timer->LendWorkspace();
  RETURN_IF_ERROR(backend.Synchronize());
  return timer;
}

DeviceTimer::DeviceTimer(Backend& backend, const WorkspaceShape& shape, int64_t weight_bytes)
    : backend_(backend),
      shape_(shape),
      weight_bytes_(RoundUp(weight_bytes, kDeviceAlignment)),
      buffer_bytes_(RoundUp(int64_t{sizeof(float)} * shape.step_tokens *
                                std::max(shape.matrix_rows, shape.matrix_columns),
                            kDeviceAlignment)) {}

void DeviceTimer::LendWorkspace() {
  backend_.SetWorkspace(reinterpret_cast<std::byte*>(FloatsAt(1 + kOutputs)), shape_);
}

template <typename T>
void DeviceTimer::Fill(void* device, int64_t bytes, const std::vector<T>& pattern) {
  const int64_t piece = std::span(pattern).size_bytes();
  for (int64_t done = 0; done < bytes; done += piece) {
    backend_.CopyIn(static_cast<std::byte*>(device) + done, pattern.data(),
                    std::min(piece, bytes - done));
  }
}

std::byte* DeviceTimer::ColdBytes(int64_t bytes) {
  if (next_weight_ + bytes > weight_bytes_) next_weight_ = 0;
  return memory_.get() +
         std::exchange(next_weight_, next_weight_ + RoundUp(bytes, kDeviceAlignment));
}

Matrix DeviceTimer::ColdMatrix(TensorType type, int rows, int columns) {
  return {ColdBytes(PackedMatrixBytes(backend_.info().kind, type, rows, columns)), type, rows,
          columns};
}

absl::StatusOr<double> DeviceTimer::Seconds(const std::function<void()>& work) {
  int repeats = 1;
  const std::function<absl::Status()> queue = [&] {
    for (int i = 0; i < repeats; ++i) work();
    return absl::OkStatus();
  };
  const auto time = [&](const auto& run) -> absl::StatusOr<double> {
    RETURN_IF_ERROR(backend_.Synchronize());
    const absl::Time start = MonotonicNow();
    RETURN_IF_ERROR(run());
    RETURN_IF_ERROR(backend_.Synchronize());
    return std::max(absl::ToDoubleSeconds(MonotonicNow() - start), 1e-9) / repeats;
  };
  // Long beside the cost of a wait, and of waking a CPU's threads.
  const double enough = backend_.info().kind == DeviceKind::kCpu ? 8e-3 : 2e-3;
  ASSIGN_OR_RETURN(const double once, time(queue));
  if (once >= enough) return once;
  repeats = static_cast<int>(std::min<double>(std::ceil(enough / once), kMostRepeats));
  const absl::Status recorded = backend_.Record(0, queue);
  absl::StatusOr<double> seconds =
      recorded.ok() ? time([&] { return backend_.Replay(0, queue); }) : time(queue);
  LendWorkspace();
  return seconds;
}

}  // namespace plimsoll
