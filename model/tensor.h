// Where a tensor lies in a model's files, and its shape. Plain data.
#ifndef PLIMSOLL_MODEL_TENSOR_H_
#define PLIMSOLL_MODEL_TENSOR_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "model/tensor_type.h"

namespace plimsoll {

struct LowRank;
struct TensorOrigin;

// Row-major. A matrix has a row per output and a column per input; a vector is one row of F32, F16
// or BF16.
struct Tensor {
  std::string name;
  TensorType type = TensorType::kF32;
  int rows = 0;
  int columns = 0;
  int file = 0;        // Index into Model::files.
  int64_t offset = 0;  // Bytes from the start of that file.
  int stack = 1;       // Matrices of this shape: one for each expert.
  // Its columns are not in the order of its inputs, as with GPTQ's act-order. Ranks cannot share
  // such a matrix by columns. Never set for a down projection or in a layer of experts.
  bool reordered = false;
  // How model/weights/tensor_reader.h makes it from the files. Null if its bytes lie at `offset` as
  // they are.
  std::shared_ptr<const TensorOrigin> origin;
  std::shared_ptr<const LowRank> adapter;  // Null unless a LoRA adapter changes this matrix.

  int64_t bytes() const { return RowBytes(type, columns) * rows * stack; }
};

// An adapted matrix W multiplies as W + b a. Both are F32, and their rank is padded with zeros to a
// multiple of 8.
struct LowRank {
  Tensor a;  // [rank, columns]
  Tensor b;  // [rows, rank], with the adapter's scale
};

// A matrix, and what is added to its product: [weight.stack, weight.rows].
struct Projection {
  Tensor weight;
  std::optional<Tensor> bias;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_TENSOR_H_
