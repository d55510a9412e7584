#include "kernels/check/repack_check.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/check/random_weights.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/footprint.h"
#include "kernels/offload_support.h"

namespace plimsoll {

absl::Status CheckRepacking(Backend& card, TensorType type) {
  // The last panel is not full, and neither is the last group of a row of floats.
  constexpr int kMatrices = 2, kRows = 40;
  const int columns = InfoOf(type).block_values == 1 ? 264 : 512;
  const auto stride_on = [&](DeviceKind kind) {
    return RoundUp(PackedMatrixBytes(kind, type, kRows, columns), kDeviceAlignment);
  };
  const auto stack_at = [&](std::byte* data, DeviceKind kind) {
    return MatrixStack{{data, type, kRows, columns}, stride_on(kind)};
  };
  const int64_t host_bytes = kMatrices * stride_on(DeviceKind::kCpu);
  const int64_t card_bytes = kMatrices * stride_on(DeviceKind::kCuda);

  OffloadSupport& support = *card.offload_support();
  ASSIGN_OR_RETURN(const std::unique_ptr<Backend> cpu, CreateCpuBackend({}));
  ASSIGN_OR_RETURN(const DeviceBuffer device, card.Allocate(2 * card_bytes + host_bytes));
  ASSIGN_OR_RETURN(const DeviceBuffer host, cpu->Allocate(host_bytes));
  const absl::StatusOr<DeviceBuffer> pinning =
      support.Pin(DeviceBuffer(host.get(), [](std::byte*) {}), host_bytes);
  // Where the driver refuses, the shard's weights will come from pageable memory too.
  if (!absl::IsFailedPrecondition(pinning.status())) RETURN_IF_ERROR(pinning.status());

  Random random;
  for (int i = 0; i < kMatrices; ++i) {
    const std::vector<std::byte> rows = RandomWeights(random, type, kRows, columns);
    for (const auto& [backend, data] : {std::pair(cpu.get(), host.get()), {&card, device.get()}}) {
      Matrix matrix = stack_at(data, backend->info().kind)[i];
      matrix.scale = MatrixScaleFor(type, i);
      backend->UploadRows(matrix, 0, rows);
    }
  }
  const PinnedCopy copy{device.get() + 2 * card_bytes, host.get(), host_bytes};
  support.StartUpload(0, {&copy, 1});
  support.AwaitUpload(0);
  support.Repack(stack_at(copy.device, DeviceKind::kCpu),
                 stack_at(device.get() + card_bytes, DeviceKind::kCuda), kMatrices);

  std::vector<std::byte> both(2 * card_bytes);
  RETURN_IF_ERROR(card.CopyOut(both.data(), device.get(), 2 * card_bytes));
  const auto middle = both.begin() + card_bytes;
  if (std::equal(both.begin(), middle, middle)) return absl::OkStatus();
  return absl::DataLossError(
      fmt::format("{} weights from host RAM arrive on the card damaged", InfoOf(type).name));
}

}  // namespace plimsoll
