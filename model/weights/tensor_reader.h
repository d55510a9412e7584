// Reads parts of tensors in their `type`, whatever form the files hold them in.
#ifndef PLIMSOLL_MODEL_WEIGHTS_TENSOR_READER_H_
#define PLIMSOLL_MODEL_WEIGHTS_TENSOR_READER_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "base/range.h"
#include "model/model.h"

namespace plimsoll {

struct TensorPiece {
  const Tensor* tensor = nullptr;
  Range rows;
  Range columns;  // Whole blocks.
  int expert = 0;

  int64_t bytes() const { return rows.size() * RowBytes(tensor->type, columns.size()); }
};

// Fills `out`, which has piece.bytes(). What it holds besides grows with the piece, not the tensor.
absl::Status ReadPiece(const Model& model, const TensorPiece& piece, std::span<std::byte> out);

// For a tensor that is `reordered`: [columns], the input that each column multiplies.
absl::StatusOr<std::vector<int32_t>> ReadColumnOrder(const Model& model, const Tensor& tensor);

// What multiplies all the values of one matrix of the stack: a Matrix::scale.
absl::StatusOr<float> ReadMatrixScale(const Model& model, const Tensor& tensor, int expert);

// `count` runs of `bytes` bytes, whose starts are `stride` bytes apart.
struct Extent {
  int file = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
  int64_t count = 1;
  int64_t stride = 0;
};

// Covers all that ReadPiece reads for this piece or any rows of it, and that ReadColumnOrder and
// ReadMatrixScale read for its matrix.
std::vector<Extent> ExtentsOf(const TensorPiece& piece);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_WEIGHTS_TENSOR_READER_H_
