#include "tests/kernels/rig.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "base/half.h"
#include "base/log.h"
#include "base/status.h"
#include "kernels/dequantize.h"
#include "kernels/footprint.h"

namespace plimsoll {
namespace {

constexpr int kGuardBytes = kDeviceAlignment;
// A NaN in every float format, so reading past a buffer shows too. Not the byte of Rig::Output.
constexpr uint16_t kGuardPattern = 0x7fc1;

void Require(const absl::Status& status) {
  if (status.ok()) return;
  LogError("the back end failed: {}", Message(status));
  std::abort();
}

const std::vector<uint16_t>& Guard() {
  static const std::vector<uint16_t> guard(kGuardBytes / 2, kGuardPattern);
  return guard;
}

}  // namespace

std::byte* Rig::PutBytes(std::span<const std::byte> bytes) {
  absl::StatusOr<DeviceBuffer> buffer = backend_->Allocate(std::ssize(bytes) + 2 * kGuardBytes);
  Require(buffer.status());
  std::byte* data = buffers_.emplace_back(*std::move(buffer)).get() + kGuardBytes;
  if (!bytes.empty()) backend_->CopyIn(data, bytes.data(), std::ssize(bytes));
  for (std::byte* guard : {data - kGuardBytes, data + bytes.size()}) {
    backend_->CopyIn(guard, Guard().data(), kGuardBytes);
    guards_.push_back(guard);
  }
  return data;
}

std::byte* Rig::Filled(int64_t bytes, uint8_t filler) {
  return PutBytes(std::vector<std::byte>(bytes, std::byte{filler}));
}

void Rig::GetBytes(const void* device, std::span<std::byte> out) {
  Require(backend_->CopyOut(out.data(), device, std::ssize(out)));
}

bool Rig::GuardsIntact() {
  return std::ranges::all_of(guards_, [&](const std::byte* guard) {
    return Get(reinterpret_cast<const uint16_t*>(guard), Guard().size()) == Guard();
  });
}

reference::Rows Rig::GetRows(const float* device, int rows, int width, int stride) {
  const std::vector<float> values = Get(device, size_t{1} * rows * stride);
  const auto untouched = [](float value) { return BitCast<uint32_t>(value) == 0xffffffff; };
  reference::Rows result;
  for (auto row = values.begin(); row != values.end(); row += stride) {
    if (!std::all_of(row + width, row + stride, untouched)) return {};
    result.emplace_back(row, row + width);
  }
  return result;
}

reference::Rows Rig::RandomRows(int rows, int width, float rms) {
  return reference::ToRows(RandomFloats(random_, size_t{1} * rows * width, rms), width);
}

TestMatrix Rig::PutMatrix(TensorType type, int columns, const std::vector<std::byte>& file_bytes,
                          float scale) {
  const int64_t row_bytes = RowBytes(type, columns);
  const int rows = static_cast<int>(std::ssize(file_bytes) / row_bytes);
  return Upload({.data = Filled(PackedMatrixBytes(backend_->info().kind, type, rows, columns), 0),
                 .type = type,
                 .rows = rows,
                 .columns = columns,
                 .scale = scale},
                file_bytes);
}

TestMatrix Rig::Upload(const Matrix& matrix, const std::vector<std::byte>& file_bytes) {
  const TensorType type = matrix.type;
  const int rows = matrix.rows, columns = matrix.columns;
  const int64_t row_bytes = RowBytes(type, columns);
  const std::span<const std::byte> all = file_bytes;
  const int first_rows = std::min(rows, Backend::kUploadRowMultiple);
  backend_->UploadRows(matrix, 0, all.first(first_rows * row_bytes));
  if (rows > first_rows) {
    backend_->UploadRows(matrix, first_rows, all.subspan(first_rows * row_bytes));
  }
  std::vector<float> values(size_t{1} * rows * columns);
  Dequantize(type, file_bytes, values);
  for (float& value : values) value *= matrix.scale;
  return {matrix, reference::ToRows(values, columns), {}};
}

TestMatrix Rig::RandomMatrix(TensorType type, int rows, int columns, bool with_bias) {
  TestMatrix matrix = PutMatrix(type, columns, RandomWeights(random_, type, rows, columns),
                                MatrixScaleFor(type, 0));
  if (with_bias) {
    matrix.bias = RandomFloats(random_, rows, 0.5f);
    matrix.device.bias = Put(matrix.bias);
  }
  return matrix;
}

TestMatrix Rig::Shuffled(TestMatrix matrix) {
  std::vector<int32_t> order(matrix.device.columns);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random_);
  matrix.device.column_order = Put(order);
  for (reference::Vector& row : matrix.values) {
    const reference::Vector stored = row;
    for (size_t i = 0; i < order.size(); ++i) row[order[i]] = stored[i];
  }
  return matrix;
}

TestStack Rig::RandomStack(TensorType type, int count, int rows, int columns) {
  const int64_t stride =
      RoundUp(PackedMatrixBytes(backend_->info().kind, type, rows, columns), kDeviceAlignment);
  TestStack stack = {{{Filled(count * stride, 0), type, rows, columns}, stride}};
  for (int i = 0; i < count; ++i) {
    Matrix matrix = stack.device[i];
    matrix.scale = MatrixScaleFor(type, i);
    stack.matrices.push_back(Upload(matrix, RandomWeights(random_, type, rows, columns)));
  }
  return stack;
}

TestNorm Rig::RandomNorm(int width) {
  std::vector<float> gain = RandomFloats(random_, width, 0.1f);
  for (float& value : gain) value += 1;
  return {{.gain = Put(gain), .epsilon = 0.25f}, gain};
}

TestCache Rig::NewCache(TensorType type, const reference::Heads& shape, int slots, int positions) {
  const int pages_per_slot = CeilDiv(positions, kPageTokens);
  std::vector<int32_t> table(slots * pages_per_slot);
  std::iota(table.begin(), table.end(), 0);
  std::ranges::shuffle(table, random_);
  const int64_t bytes = std::ssize(table) * KvPageBytes(type, shape.kv_heads(), shape.head_dim);
  return {
      {Filled(bytes, 0xff), type, shape.kv_heads(), shape.head_dim}, Put(table), pages_per_slot};
}

Batch Rig::NewBatch(const TestCache& cache, const std::vector<Piece>& pieces) {
  std::vector<Run> runs;
  std::vector<int32_t> positions, slots;
  for (const Piece& piece : pieces) {
    runs.push_back(
        {static_cast<int32_t>(slots.size()), piece.num_tokens, piece.first_position, piece.slot});
    for (int i = 0; i < piece.num_tokens; ++i) {
      positions.push_back(piece.first_position + i);
      slots.push_back(piece.slot);
    }
  }
  return {.num_tokens = static_cast<int>(slots.size()),
          .num_runs = static_cast<int>(runs.size()),
          .runs = Put(runs),
          .positions = Put(positions),
          .slots = Put(slots),
          .page_table = cache.page_table,
          .pages_per_slot = cache.pages_per_slot};
}

void Rig::SetWorkspace(const WorkspaceShape& shape) {
  backend_->SetWorkspace(Filled(WorkspaceBytes(backend_->info().kind, shape), 0), shape);
}

}  // namespace plimsoll
