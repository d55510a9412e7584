#include "model/weights/derived_tensor.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>

#include "base/status.h"
#include "kernels/blocks.h"
#include "model/weights/conversion.h"
#include "model/weights/tensor_origin.h"

namespace plimsoll {
namespace {

// Of the source, at a time.
constexpr int64_t kSourceBatchBytes = 4 * kMiB;

Tensor Derive(const Derivation& derivation) {
  Tensor tensor = derivation.source;
  TensorOrigin origin = OriginOf(tensor);
  origin.derivation = std::make_shared<Derivation>(derivation);
  tensor.origin = std::make_shared<TensorOrigin>(std::move(origin));
  return tensor;
}

int SourceRowOf(const Derivation& derivation, int row) {
  const int run = derivation.rows.size();
  return row / run * derivation.period + derivation.rows.begin + row % run;
}

// Turns the bytes of the source's piece into those of `piece`, but still in the source's type.
std::vector<std::byte> Rearranged(const Derivation& derivation, const TensorPiece& piece,
                                  std::vector<std::byte> stored) {
  const TensorType type = derivation.source.type;
  const int rows = piece.rows.size(), columns = piece.columns.size();
  const int64_t row_bytes = RowBytes(type, columns);
  if (derivation.kind == Derivation::kNegatedExp) return stored;
  std::vector<std::byte> out(rows * row_bytes);
  if (derivation.kind == Derivation::kInterleavedRows) {
    const int first = SourceRowOf(derivation, piece.rows.begin);
    for (int row = 0; row < rows; ++row) {
      const int from = SourceRowOf(derivation, piece.rows.begin + row) - first;
      std::copy_n(&stored[from * row_bytes], row_bytes, &out[row * row_bytes]);
    }
    return out;
  }
  const int64_t value_bytes = RowBytes(type, 1);
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(&stored[(column * rows + row) * value_bytes], value_bytes,
                  &out[row * row_bytes + column * value_bytes]);
    }
  }
  return out;
}

absl::Status Gather(const Derivation& derivation, const TensorPiece& piece,
                    const TensorPiece& source, std::span<const std::byte> stored,
                    std::span<std::byte> out) {
  const int64_t stride = source.columns.size();
  std::vector<float> all(source.rows.size() * stride), values;
  Widen(derivation.source.type, stored, all);
  for (int row = piece.rows.begin; row < piece.rows.end; ++row) {
    for (int column = piece.columns.begin; column < piece.columns.end; ++column) {
      const int i = derivation.row_order[row], j = derivation.column_order[column];
      values.push_back(
          i < 0 || j < 0 ? 0 : derivation.scale * all[(i - source.rows.begin) * stride + j]);
    }
  }
  return Narrow(TensorType::kF32, values, out);
}

// As Dequantize does, which lies in a library above this one.
void WidenAnyType(TensorType type, std::span<const std::byte> stored, std::span<float> values) {
  VisitBlock(type, [&](auto tag) {
    using Block = typename decltype(tag)::Block;
    for (size_t index = 0; index < stored.size() / sizeof(Block); ++index) {
      Block block;
      std::memcpy(&block, &stored[index * sizeof(Block)], sizeof(Block));
      for (int i = 0; i < Block::kValues; ++i)
        values[index * Block::kValues + i] = ValueOf(block, i);
    }
  });
}

absl::Status ReadTransposedRuns(const Model& model, const Derivation& derivation,
                                const TensorPiece& piece, std::span<std::byte> out) {
  const Tensor& source = derivation.source;
  const int side = source.columns;
  ASSIGN_OR_RETURN(const float scale, ReadMatrixScale(model, source, 0));
  for (int row = piece.rows.begin; row < piece.rows.end;) {
    TensorPiece run = piece;
    run.rows = {row, std::min(RoundUp(row + 1, side), piece.rows.end)};
    const TensorPiece from = SourcePieceOf(derivation, run);
    std::vector<std::byte> stored(from.bytes());
    RETURN_IF_ERROR(ReadPiece(model, from, stored));
    std::vector<float> all(int64_t{from.rows.size()} * side), values;
    WidenAnyType(source.type, stored, all);
    for (; row < run.rows.end; ++row) {
      for (int64_t i = 0; i < from.rows.size(); ++i)
        values.push_back(scale * all[i * side + row % side]);
    }
    RETURN_IF_ERROR(Narrow(piece.tensor->type, values, out.first(run.bytes())));
    out = out.subspan(run.bytes());
  }
  return absl::OkStatus();
}

}  // namespace

Tensor InterleavedRowsOf(const Tensor& source, Range rows, int period) {
  Tensor tensor = Derive({Derivation::kInterleavedRows, source, rows, period});
  tensor.rows = source.rows / period * rows.size();
  tensor.adapter = AdapterOfRows(source, rows, period);
  return tensor;
}

std::shared_ptr<const LowRank> AdapterOfRows(const Tensor& matrix, Range rows, int period) {
  if (!matrix.adapter) return nullptr;
  return std::make_shared<LowRank>(
      LowRank{matrix.adapter->a, InterleavedRowsOf(matrix.adapter->b, rows, period)});
}

Tensor Gathered(const Tensor& source, std::vector<int> row_order, std::vector<int> column_order,
                float scale) {
  const auto rows = static_cast<int>(row_order.size());
  const auto columns = static_cast<int>(column_order.size());
  Tensor tensor = Derive({.kind = Derivation::kGathered,
                          .source = source,
                          .row_order = std::move(row_order),
                          .column_order = std::move(column_order),
                          .scale = scale});
  tensor.type = TensorType::kF32;
  tensor.rows = rows;
  tensor.columns = columns;
  return tensor;
}

Tensor TransposedRunsOf(const Tensor& source, Range rows, int period) {
  Tensor tensor = Derive({Derivation::kTransposedRuns, source, rows, period});
  tensor.rows = source.rows / period * source.columns;
  tensor.columns = rows.size();
  if (InfoOf(source.type).block_values > 1) tensor.type = TensorType::kF16;
  return tensor;
}

Tensor Transposed(const Tensor& source) {
  Tensor tensor = Derive({Derivation::kTransposed, source});
  std::swap(tensor.rows, tensor.columns);
  return tensor;
}

Tensor NegatedExp(const Tensor& source) {
  Tensor tensor = Derive({Derivation::kNegatedExp, source});
  tensor.type = TensorType::kF32;
  return tensor;
}

TensorPiece SourcePieceOf(const Derivation& derivation, const TensorPiece& piece) {
  TensorPiece source = piece;
  source.tensor = &derivation.source;
  if (derivation.kind == Derivation::kTransposed) std::swap(source.rows, source.columns);
  if (derivation.kind == Derivation::kInterleavedRows) {
    source.rows = {SourceRowOf(derivation, piece.rows.begin),
                   SourceRowOf(derivation, piece.rows.end - 1) + 1};
  }
  if (derivation.kind == Derivation::kTransposedRuns) {
    const int side = derivation.source.columns;
    const auto start = [&](int row) {
      return row / side * derivation.period + derivation.rows.begin;
    };
    source.rows = {start(piece.rows.begin) + piece.columns.begin,
                   start(piece.rows.end - 1) + piece.columns.end};
    source.columns = {0, side};
  }
  if (derivation.kind == Derivation::kGathered) {
    const int last = derivation.source.rows - 1;
    source.columns = {0, derivation.source.columns};
    source.rows = {last, 0};
    for (int row = piece.rows.begin; row < piece.rows.end; ++row) {
      const int from = derivation.row_order[row] < 0 ? last : derivation.row_order[row];
      source.rows = {std::min(source.rows.begin, from), std::max(source.rows.end, from + 1)};
    }
  }
  return source;
}

absl::Status ReadDerivedPiece(const Model& model, const Derivation& derivation,
                              const TensorPiece& piece, std::span<std::byte> out) {
  if (derivation.kind == Derivation::kTransposedRuns) {
    return ReadTransposedRuns(model, derivation, piece, out);
  }
  const int64_t batches = CeilDiv(SourcePieceOf(derivation, piece).bytes(), kSourceBatchBytes);
  const auto batch_rows = static_cast<int>(CeilDiv(piece.rows.size(), batches));
  const TensorType source_type = derivation.source.type;
  TensorPiece batch = piece;
  for (int row = piece.rows.begin; row < piece.rows.end; row += batch_rows) {
    batch.rows = {row, std::min(row + batch_rows, piece.rows.end)};
    const TensorPiece source = SourcePieceOf(derivation, batch);
    std::vector<std::byte> stored(source.bytes());
    RETURN_IF_ERROR(ReadPiece(model, source, stored));
    if (derivation.kind == Derivation::kGathered) {
      RETURN_IF_ERROR(Gather(derivation, batch, source, stored, out.first(batch.bytes())));
    } else if (stored = Rearranged(derivation, batch, std::move(stored));
               source_type == piece.tensor->type && derivation.kind != Derivation::kNegatedExp) {
      std::ranges::copy(stored, out.begin());
    } else {
      std::vector<float> values(int64_t{batch.rows.size()} * batch.columns.size());
      Widen(source_type, stored, values);
      if (derivation.kind == Derivation::kNegatedExp) {
        for (float& value : values) value = -std::exp(value);
      }
      RETURN_IF_ERROR(Narrow(piece.tensor->type, values, out.first(batch.bytes())));
    }
    out = out.subspan(batch.bytes());
  }
  return absl::OkStatus();
}

}  // namespace plimsoll
