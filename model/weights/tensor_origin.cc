#include "model/weights/tensor_origin.h"
#include "model/weights/derived_tensor.h"

#include <memory>
#include <utility>

namespace plimsoll {

StoredMatrix StoredMatrixOf(const Tensor& tensor, int expert) {
  if (tensor.origin) return tensor.origin->matrices[expert];
  const int64_t matrix_bytes = tensor.bytes() / tensor.stack;
  return PlainMatrix{tensor.type, {tensor.file, tensor.offset + expert * matrix_bytes}};
}

TensorOrigin OriginOf(const Tensor& tensor) {
  if (tensor.origin) return *tensor.origin;
  TensorOrigin origin;
  for (int i = 0; i < tensor.stack; ++i) origin.matrices.push_back(StoredMatrixOf(tensor, i));
  return origin;
}

bool HasScatteredRows(const Tensor& tensor) {
  const StoredMatrix matrix = StoredMatrixOf(tensor, 0);
  const auto* gptq = std::get_if<GptqMatrix>(&matrix);
  return gptq != nullptr && gptq->row_groups;
}

Tensor RowsOf(const Tensor& tensor, Range rows) {
  Tensor part = tensor;
  part.rows = rows.size();
  part.adapter = AdapterOfRows(tensor, rows, tensor.rows);
  if (!tensor.origin && tensor.stack == 1) {
    part.offset += rows.begin * RowBytes(tensor.type, tensor.columns);
    return part;
  }
  TensorOrigin origin = OriginOf(tensor);
  for (StoredMatrix& matrix : origin.matrices) {
    if (auto* plain = std::get_if<PlainMatrix>(&matrix)) {
      plain->values.offset += rows.begin * RowBytes(plain->type, tensor.columns);
    } else if (auto* scaled = std::get_if<ScaledMatrix>(&matrix)) {
      scaled->first_row += rows.begin;
    } else {
      std::get<GptqMatrix>(matrix).first_row += rows.begin;
    }
  }
  part.origin = std::make_shared<TensorOrigin>(std::move(origin));
  return part;
}

}  // namespace plimsoll
