#include "worker/compute/shard_loader.h"

#include <algorithm>
#include <span>
#include <vector>

#include "base/status.h"
#include "kernels/dequantize.h"
#include "model/weights/tensor_origin.h"

namespace plimsoll {
namespace {

// Small enough to be still in the processor's cache when the back end packs it.
constexpr int64_t kStagingBytes = 4 * kMiB;
// Where each batch costs a pass over the whole matrix. The reader holds as much again, and both
// must fit in the host memory that the plan allows a worker.
constexpr int64_t kScatteredStagingBytes = 16 * kMiB;
static_assert(kScatteredStagingBytes <= Backend::kMaxUploadBytes);

std::vector<const MatrixSlice*> MatricesOf(const ShardLayout& layout) {
  std::vector<const MatrixSlice*> matrices;
  if (layout.embedding) matrices.push_back(&*layout.embedding);
  for (const LayerLayout& layer : layout.layers) {
    matrices.insert(matrices.end(), {&layer.query, &layer.key, &layer.value, &layer.output,
                                     &layer.gate, &layer.up, &layer.down});
  }
  if (layout.head && !layout.head_is_embedding()) matrices.push_back(&*layout.head);
  return matrices;
}

std::vector<const VectorSlice*> VectorsOf(const ShardLayout& layout) {
  std::vector<const VectorSlice*> vectors;
  const auto add = [&vectors](const std::optional<VectorSlice>& slice) {
    if (slice) vectors.push_back(&*slice);
  };
  for (const LayerLayout& layer : layout.layers) {
    vectors.insert(vectors.end(), {&layer.attention_norm, &layer.ffn_norm});
    for (const auto* slice : {&layer.router, &layer.query_norm, &layer.key_norm,
                              &layer.post_attention_norm, &layer.post_ffn_norm}) {
      add(*slice);
    }
  }
  add(layout.final_norm);
  for (const MatrixSlice* matrix : MatricesOf(layout)) add(matrix->bias);
  return vectors;
}

TensorPiece PieceOf(const VectorSlice& slice) {
  return {slice.tensor, {0, slice.tensor->rows}, slice.values};
}

TensorPiece WholeVector(const Tensor& tensor) { return {&tensor, {0, 1}, {0, tensor.columns}}; }

class Loader {
 public:
  Loader(const Model& model, const ShardContext& context, const LoadProgress& progress)
      : model_(model), context_(context), progress_(progress) {}

  absl::Status Run() {
    const ShardLayout& layout = context_.layout;
    for (size_t i = 0; i < model_.spec.ropes.size(); ++i) {
      RETURN_IF_ERROR(LoadRope(model_.spec.ropes[i], layout.rope_frequencies[i]));
    }
    for (const VectorSlice* slice : VectorsOf(layout)) {
      ASSIGN_OR_RETURN(const std::vector<float> floats, ReadFloats(PieceOf(*slice)));
      Upload(floats, slice->region);
    }

    const std::vector<const MatrixSlice*> matrices = MatricesOf(layout);
    for (const MatrixSlice* slice : matrices) {
      total_bytes_ +=
          TensorPiece{slice->tensor, slice->rows, slice->columns}.bytes() * slice->tensor->stack;
    }
    for (const MatrixSlice* slice : matrices) {
      if (slice->tensor->reordered) {
        ASSIGN_OR_RETURN(const std::vector<int32_t> order, ReadColumnOrder(model_, *slice->tensor));
        Upload(order, slice->column_order);
      }
      for (int expert = 0; expert < slice->tensor->stack; ++expert) {
        RETURN_IF_ERROR(LoadMatrix(*slice, expert));
      }
    }
    return context_.backend.Synchronize();
  }

 private:
  absl::Status Stage(const TensorPiece& piece) {
    staging_.resize(piece.bytes());
    return ReadPiece(model_, piece, staging_);
  }

  absl::StatusOr<std::vector<float>> ReadFloats(const TensorPiece& piece) {
    RETURN_IF_ERROR(Stage(piece));
    std::vector<float> floats(int64_t{piece.rows.size()} * piece.columns.size());
    Dequantize(piece.tensor->type, staging_, floats);
    ASSIGN_OR_RETURN(const float scale, ReadMatrixScale(model_, *piece.tensor, piece.expert));
    for (float& value : floats) value *= scale;
    return floats;
  }

  template <typename T>
  void Upload(const std::vector<T>& values, const Region& region) const {
    context_.backend.CopyIn(context_.arena.At<T>(region), values.data(),
                            std::span(values).size_bytes());
  }

  absl::Status LoadRope(const RopeSpec& rope, const Region& region) {
    const RopeRates& rates = rope.RatesFor(context_.limits.context);
    std::vector<float> frequencies = rates.frequencies;
    if (rates.divisors) {
      ASSIGN_OR_RETURN(const std::vector<float> divisors, ReadFloats(WholeVector(*rates.divisors)));
      std::ranges::transform(frequencies, divisors, frequencies.begin(), std::divides());
    }
    Upload(frequencies, region);
    return absl::OkStatus();
  }

  absl::Status LoadMatrix(const MatrixSlice& slice, int expert) {
    const int64_t row_bytes = RowBytes(slice.tensor->type, slice.columns.size());
    const int64_t batch_bytes =
        HasScatteredRows(*slice.tensor) ? kScatteredStagingBytes : kStagingBytes;
    const int batch_rows = static_cast<int>(
        std::max<int64_t>(1, batch_bytes / row_bytes / Backend::kUploadRowMultiple) *
        Backend::kUploadRowMultiple);
    Matrix matrix = context_.arena.StackOf(slice)[expert];
    ASSIGN_OR_RETURN(matrix.scale, ReadMatrixScale(model_, *slice.tensor, expert));
    for (int row = slice.rows.begin; row < slice.rows.end; row += batch_rows) {
      const Range rows{row, std::min(row + batch_rows, slice.rows.end)};
      RETURN_IF_ERROR(Stage({slice.tensor, rows, slice.columns, expert}));
      context_.backend.UploadRows(matrix, row - slice.rows.begin, staging_);
      done_bytes_ += std::ssize(staging_);
      if (!progress_(done_bytes_, total_bytes_)) return Cancelled("the load was cancelled");
    }
    return absl::OkStatus();
  }

  const Model& model_;
  const ShardContext& context_;
  const LoadProgress& progress_;
  std::vector<std::byte> staging_;
  int64_t done_bytes_ = 0;
  int64_t total_bytes_ = 0;
};

}  // namespace

std::vector<TensorPiece> PiecesOf(const ModelSpec& model, const ShardLayout& layout,
                                  const Limits& limits) {
  std::vector<TensorPiece> pieces;
  for (const RopeSpec& rope : model.ropes) {
    const RopeRates& rates = rope.RatesFor(limits.context);
    if (rates.divisors) pieces.push_back(WholeVector(*rates.divisors));
  }
  for (const VectorSlice* slice : VectorsOf(layout)) pieces.push_back(PieceOf(*slice));
  for (const MatrixSlice* slice : MatricesOf(layout)) {
    for (int expert = 0; expert < slice->tensor->stack; ++expert) {
      pieces.push_back({slice->tensor, slice->rows, slice->columns, expert});
    }
  }
  return pieces;
}

absl::Status LoadWeights(const Model& model, const ShardContext& context,
                         const LoadProgress& progress) {
  return Loader(model, context, progress).Run();
}

}  // namespace plimsoll
