// Puts a test's data on a back end, each buffer between guard bytes.
#ifndef PLIMSOLL_TESTS_KERNELS_RIG_H_
#define PLIMSOLL_TESTS_KERNELS_RIG_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernels/backend.h"
#include "kernels/check/random_weights.h"
#include "tests/kernels/reference.h"

namespace plimsoll {

struct TestMatrix {
  Matrix device;
  reference::Rows values;
  std::vector<float> bias;

  reference::Rows Times(const reference::Rows& x) const {
    return reference::Multiply(values, bias, x);
  }
};

struct TestStack {
  MatrixStack device;
  std::vector<TestMatrix> matrices;
};

struct TestNorm {
  RmsNorm device;
  std::vector<float> gain;

  reference::Rows Of(const reference::Rows& x) const {
    return reference::Normalize(x, gain, device.epsilon);
  }
};

// A KV cache that starts full of NaN, with each slot's pages scattered through it.
struct TestCache {
  KvCache device;
  const int32_t* page_table;
  int pages_per_slot;
};

// Positions first_position to first_position + num_tokens - 1 of a slot.
struct Piece {
  int slot;
  int first_position;
  int num_tokens;
};

// A back end that fails ends the test program with its message.
class Rig {
 public:
  explicit Rig(std::unique_ptr<Backend> backend) : backend_(std::move(backend)) {}
  ~Rig() { backend_->SetWorkspace(nullptr, {}); }

  Backend& backend() { return *backend_; }
  // Seeded alike in every rig.
  Random& random() { return random_; }

  template <typename T>
  T* Put(const std::vector<T>& values) {
    return reinterpret_cast<T*>(PutBytes(std::as_bytes(std::span(values))));
  }
  float* Put(const reference::Rows& rows) { return Put(reference::Flatten(rows)); }
  // Full of NaN.
  float* Output(int64_t count) { return reinterpret_cast<float*>(Filled(count * 4, 0xff)); }

  template <typename T>
  std::vector<T> Get(const T* device, size_t count) {
    std::vector<T> values(count);
    GetBytes(device, std::as_writable_bytes(std::span(values)));
    return values;
  }
  reference::Rows GetRows(const float* device, int rows, int width) {
    return reference::ToRows(Get(device, size_t{1} * rows * width), width);
  }
  // Of rows that are `stride` floats apart. Empty unless the gaps still hold Output's NaN.
  reference::Rows GetRows(const float* device, int rows, int width, int stride);

  reference::Rows RandomRows(int rows, int width, float rms = 1);
  // Uploaded in several calls.
  TestMatrix PutMatrix(TensorType type, int columns, const std::vector<std::byte>& file_bytes,
                       float scale = 1);
  TestMatrix RandomMatrix(TensorType type, int rows, int columns, bool with_bias = false);
  // Gives the matrix a random column order.
  TestMatrix Shuffled(TestMatrix matrix);
  TestStack RandomStack(TensorType type, int count, int rows, int columns);
  TestNorm RandomNorm(int width);
  TestCache NewCache(TensorType type, const reference::Heads& shape, int slots, int positions);
  Batch NewBatch(const TestCache& cache, const std::vector<Piece>& pieces);
  // Lends the back end exactly the bytes that the planner would.
  void SetWorkspace(const WorkspaceShape& shape);

  // Whether nothing has been written just outside any buffer.
  bool GuardsIntact();

 private:
  std::byte* Filled(int64_t bytes, uint8_t filler);
  TestMatrix Upload(const Matrix& matrix, const std::vector<std::byte>& file_bytes);
  std::byte* PutBytes(std::span<const std::byte> bytes);
  void GetBytes(const void* device, std::span<std::byte> out);

  std::unique_ptr<Backend> backend_;
  std::vector<DeviceBuffer> buffers_;
  std::vector<const std::byte*> guards_;
  Random random_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TESTS_KERNELS_RIG_H_
