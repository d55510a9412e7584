// Tensors that are made from others as they are read, where a file arranges them in its own way.
#ifndef PLIMSOLL_MODEL_WEIGHTS_DERIVED_TENSOR_H_
#define PLIMSOLL_MODEL_WEIGHTS_DERIVED_TENSOR_H_

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "model/weights/tensor_reader.h"

namespace plimsoll {

struct Derivation {
  enum Kind { kInterleavedRows, kTransposed, kNegatedExp, kGathered, kTransposedRuns };

  Kind kind;
  Tensor source;
  // For interleaved rows and transposed runs: the tensor has these of every `period` rows of the
  // source.
  Range rows;
  int period = 0;
  // If gathered: for each row and column, which it is of the source. -1 stands for zeros.
  std::vector<int> row_order, column_order;
  float scale = 1;
};

// With the same rows of its adapter, if it has one.
Tensor InterleavedRowsOf(const Tensor& source, Range rows, int period);
// The same rows, with each run of them transposed. From a quantised source it is F16.
Tensor TransposedRunsOf(const Tensor& source, Range rows, int period);
// The rest take F32, F16 or BF16.
Tensor Transposed(const Tensor& source);
Tensor NegatedExp(const Tensor& source);  // -exp(x), as F32.
// As F32. The orders are as in Derivation.
Tensor Gathered(const Tensor& source, std::vector<int> row_order, std::vector<int> column_order,
                float scale);

// The adapter of InterleavedRowsOf(matrix, rows, period); null if the matrix has none.
std::shared_ptr<const LowRank> AdapterOfRows(const Tensor& matrix, Range rows, int period);

// For ReadPiece and ExtentsOf.
absl::Status ReadDerivedPiece(const Model& model, const Derivation& derivation,
                              const TensorPiece& piece, std::span<std::byte> out);
TensorPiece SourcePieceOf(const Derivation& derivation, const TensorPiece& piece);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_WEIGHTS_DERIVED_TENSOR_H_
