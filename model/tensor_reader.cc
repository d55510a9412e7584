#include "model/tensor_reader.h"

#include "base/status.h"

namespace plimsoll {

absl::Status ReadPiece(const Model& model, const TensorPiece& piece, std::span<std::byte> out) {
  const Extent extent = ExtentsOf(piece).front();
  for (int64_t run = 0; run < extent.count; ++run) {
    RETURN_IF_ERROR(model.files[extent.file]->Read(extent.offset + run * extent.stride,
                                                   out.subspan(run * extent.bytes, extent.bytes)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int32_t>> ReadColumnOrder(const Model& /*model*/, const Tensor& tensor) {
  return Internal("{} has no column order", tensor.name);
}

std::vector<Extent> ExtentsOf(const TensorPiece& piece) {
  const Tensor& tensor = *piece.tensor;
  const int64_t stride = RowBytes(tensor.type, tensor.columns);
  const int64_t offset = tensor.offset +
                         (int64_t{piece.expert} * tensor.rows + piece.rows.begin) * stride +
                         RowBytes(tensor.type, piece.columns.begin);
  if (piece.columns.size() == tensor.columns) return {{tensor.file, offset, piece.bytes()}};
  return {{tensor.file, offset, RowBytes(tensor.type, piece.columns.size()), piece.rows.size(),
           stride}};
}

}  // namespace plimsoll
