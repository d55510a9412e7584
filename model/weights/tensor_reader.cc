#include "model/weights/tensor_reader.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/status.h"
#include "model/weights/conversion.h"
#include "model/weights/derived_tensor.h"
#include "model/weights/extent.h"
#include "model/weights/gptq_reader.h"
#include "model/weights/scaled_reader.h"
#include "model/weights/tensor_origin.h"

namespace plimsoll {
namespace {

// Converted at a time: few enough to stay in the processor's cache.
constexpr int kBatchValues = 1 << 16;

Extent PlainExtent(const PlainMatrix& matrix, const TensorPiece& piece) {
  const int64_t stride = RowBytes(matrix.type, piece.tensor->columns);
  const int64_t bytes = RowBytes(matrix.type, piece.columns.size());
  const int64_t offset =
      matrix.values.offset + piece.rows.begin * stride + RowBytes(matrix.type, piece.columns.begin);
  return Joined({matrix.values.file, offset, bytes, piece.rows.size(), stride});
}

absl::Status ReadConverted(const Model& model, const PlainMatrix& matrix, const TensorPiece& piece,
                           std::span<std::byte> out) {
  const Tensor& tensor = *piece.tensor;
  const int batch_rows = std::max(1, kBatchValues / piece.columns.size());
  std::vector<std::byte> stored;
  std::vector<float> values;
  TensorPiece batch = piece;
  for (int row = piece.rows.begin; row < piece.rows.end; row += batch_rows) {
    batch.rows = {row, std::min(row + batch_rows, piece.rows.end)};
    values.resize(int64_t{batch.rows.size()} * batch.columns.size());
    stored.resize(RowBytes(matrix.type, std::ssize(values)));
    RETURN_IF_ERROR(ReadExtent(model, PlainExtent(matrix, batch), stored));
    Widen(matrix.type, stored, values);
    if (const float addend = tensor.origin->addend; addend != 0) {
      for (float& value : values) value += addend;
    }
    RETURN_IF_ERROR(Narrow(tensor.type, values, out.first(batch.bytes())));
    out = out.subspan(batch.bytes());
  }
  return absl::OkStatus();
}

std::optional<MatrixScale> ScaleOf(const StoredMatrix& matrix) {
  if (const auto* plain = std::get_if<PlainMatrix>(&matrix)) return plain->scale;
  if (const auto* scaled = std::get_if<ScaledMatrix>(&matrix)) return scaled->scale;
  return std::nullopt;
}

const Derivation* DerivationOf(const Tensor& tensor) {
  return tensor.origin ? tensor.origin->derivation.get() : nullptr;
}

absl::Status InTensor(const absl::Status& status, const Tensor& tensor) {
  return WithContext(status, fmt::format("tensor '{}'", tensor.name));
}

}  // namespace

absl::Status ReadPiece(const Model& model, const TensorPiece& piece, std::span<std::byte> out) {
  if (piece.bytes() == 0) return absl::OkStatus();
  const Tensor& tensor = *piece.tensor;
  if (const Derivation* derivation = DerivationOf(tensor))
    return ReadDerivedPiece(model, *derivation, piece, out);
  const StoredMatrix matrix = StoredMatrixOf(tensor, piece.expert);
  if (const auto* gptq = std::get_if<GptqMatrix>(&matrix)) {
    return InTensor(ReadGptqPiece(model, *gptq, piece, out), tensor);
  }
  if (const auto* scaled = std::get_if<ScaledMatrix>(&matrix)) {
    return InTensor(ReadScaledPiece(model, *scaled, piece, out), tensor);
  }
  const auto& plain = std::get<PlainMatrix>(matrix);
  if (tensor.origin && (plain.type != tensor.type || tensor.origin->addend != 0)) {
    return InTensor(ReadConverted(model, plain, piece, out), tensor);
  }
  return ReadExtent(model, PlainExtent(plain, piece), out);
}

absl::StatusOr<std::vector<int32_t>> ReadColumnOrder(const Model& model, const Tensor& tensor) {
  const StoredMatrix matrix = StoredMatrixOf(tensor, 0);
  const auto* gptq = std::get_if<GptqMatrix>(&matrix);
  if (gptq == nullptr) return Internal("{} has no column order", tensor.name);
  absl::StatusOr<std::vector<int32_t>> order = ReadGptqOrder(model, gptq->groups);
  RETURN_IF_ERROR(InTensor(order.status(), tensor));
  return order;
}

absl::StatusOr<float> ReadMatrixScale(const Model& model, const Tensor& tensor, int expert) {
  const std::optional<MatrixScale> scale = ScaleOf(StoredMatrixOf(tensor, expert));
  if (!scale) return 1.0f;
  float stored = 0;
  RETURN_IF_ERROR(model.files[scale->place.file]->Read(
      scale->place.offset, std::as_writable_bytes(std::span(&stored, 1))));
  if (!std::isfinite(stored) || (scale->divides && !std::isnormal(stored))) {
    return InvalidArgument("tensor '{}' has a scale of {}; the checkpoint is damaged", tensor.name,
                           stored);
  }
  return scale->divides ? 1 / stored : stored;
}

std::vector<Extent> ExtentsOf(const TensorPiece& piece) {
  if (const Derivation* derivation = DerivationOf(*piece.tensor))
    return ExtentsOf(SourcePieceOf(*derivation, piece));
  const StoredMatrix matrix = StoredMatrixOf(*piece.tensor, piece.expert);
  if (const auto* gptq = std::get_if<GptqMatrix>(&matrix)) return GptqExtents(*gptq, piece);
  const auto* scaled = std::get_if<ScaledMatrix>(&matrix);
  std::vector<Extent> extents =
      scaled != nullptr ? ScaledExtents(*scaled, piece)
                        : std::vector{PlainExtent(std::get<PlainMatrix>(matrix), piece)};
  if (const std::optional<MatrixScale> scale = ScaleOf(matrix)) {
    extents.push_back({scale->place.file, scale->place.offset, sizeof(float)});
  }
  return extents;
}

}  // namespace plimsoll
