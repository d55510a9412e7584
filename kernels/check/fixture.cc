#include "kernels/check/fixture.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>

#include "base/status.h"
#include "kernels/footprint.h"

namespace plimsoll {
namespace {

constexpr int64_t kFixtureBytes = 16 * kMiB;

}  // namespace

absl::StatusOr<std::unique_ptr<Fixture>> Fixture::Create(Backend& backend) {
  ASSIGN_OR_RETURN(DeviceBuffer memory, backend.Allocate(kFixtureBytes));
  return std::unique_ptr<Fixture>(new Fixture(backend, std::move(memory)));
}

Fixture::~Fixture() { backend_.SetWorkspace(nullptr, {}); }

void Fixture::Reset() {
  backend_.Zero(memory_.get(), std::exchange(used_bytes_, 0));
  random_.seed();
  backend_.SetWorkspace(nullptr, {});
  backend_.SetWorkspace(Take(WorkspaceBytes(backend_.info().kind, kShape)), kShape);
}

std::byte* Fixture::Take(int64_t bytes) {
  std::byte* first = memory_.get() + used_bytes_;
  used_bytes_ += RoundUp(bytes, kDeviceAlignment);
  if (used_bytes_ > kFixtureBytes) std::abort();  // The cases are fixed, and tests run them all.
  return first;
}

float* Fixture::RandomFloats(int64_t count, float rms) {
  return Put(plimsoll::RandomFloats(random_, count, rms));
}

float* Fixture::Output(int64_t count) {
  return Put(std::vector(count, std::numeric_limits<float>::quiet_NaN()));
}

RmsNorm Fixture::RandomNorm(int width) {
  std::vector<float> gain = plimsoll::RandomFloats(random_, width, 0.2f);
  for (float& value : gain) value += 1;
  return {.gain = Put(gain), .epsilon = 0.25f};
}

Matrix Fixture::RandomMatrix(TensorType type, int rows, int columns, bool has_column_order) {
  Matrix matrix = RandomStack(type, 1, rows, columns).first;
  matrix.bias = RandomFloats(rows, 0.5f);
  if (has_column_order) {
    std::vector<int32_t> order(columns);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    matrix.column_order = Put(order);
  }
  return matrix;
}

MatrixStack Fixture::RandomStack(TensorType type, int count, int rows, int columns) {
  const int64_t stride =
      RoundUp(PackedMatrixBytes(backend_.info().kind, type, rows, columns), kDeviceAlignment);
  const MatrixStack stack = {{Take(count * stride), type, rows, columns}, stride};
  for (int i = 0; i < count; ++i) {
    Matrix matrix = stack[i];
    matrix.scale = MatrixScaleFor(type, i);
    backend_.UploadRows(matrix, 0, RandomWeights(random_, type, rows, columns));
  }
  return stack;
}

}  // namespace plimsoll
