#include "worker/compute/shard_loader.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/dequantize.h"
#include "model/weights/tensor_origin.h"
#include "worker/compute/ngram_rows.h"

namespace plimsoll {
namespace {

// Small enough to be still in the processor's cache when the back end packs it.
constexpr int64_t kStagingBytes = 4 * kMiB;
// Where each batch costs a pass over the whole matrix. The reader holds as much again, and both
// must fit in the host memory that the plan allows a worker.
constexpr int64_t kScatteredStagingBytes = 16 * kMiB;
static_assert(kScatteredStagingBytes <= Backend::kMaxUploadBytes);

WeightUse WholeVector(const Tensor& tensor) {
  return {&tensor, WeightForm::kFloats, {{0, 1}}, {{0, tensor.columns}}};
}

void AddPieces(const WeightUse& use, std::vector<TensorPiece>& pieces) {
  for (int expert = use.experts.begin; expert < use.experts.end; ++expert) {
    for (int i = 0; i < use.rows.count; ++i) {
      for (int j = 0; j < use.columns.count; ++j) {
        pieces.push_back({use.tensor, use.rows[i], use.columns[j], expert});
      }
    }
  }
}

// With those of the drafter, if the shard has that.
std::vector<std::pair<const RopeSpec*, Region>> RopesOf(const ModelSpec& model,
                                                        const ShardLayout& layout) {
  std::vector<std::pair<const RopeSpec*, Region>> ropes;
  if (layout.drafter) ropes = RopesOf(model.drafter->model, *layout.drafter);
  for (size_t i = 0; i < model.ropes.size(); ++i)
    ropes.emplace_back(&model.ropes[i], layout.rope_frequencies[i]);
  return ropes;
}

std::span<const WeightSlice> HostWeightsOf(const ShardLayout& layout) {
  return layout.offload ? std::span(layout.offload->weights) : std::span<const WeightSlice>();
}

class Loader {
 public:
  Loader(const Model& model, const ShardContext& context, const LoadProgress& progress)
      : model_(model), context_(context), progress_(progress) {}

  absl::Status Run() {
    const ShardLayout& layout = context_.layout;
    for (const auto& [rope, region] : RopesOf(model_.spec, layout)) {
      RETURN_IF_ERROR(LoadRope(*rope, region));
    }
    for (const std::span<const WeightSlice> slices : {{layout.weights}, HostWeightsOf(layout)}) {
      for (const WeightSlice& slice : slices) {
        if (slice.is_packed()) total_bytes_ += slice.file_bytes();
      }
    }
    RETURN_IF_ERROR(LoadAll(layout.weights));
    host_ = context_.host.get();
    RETURN_IF_ERROR(LoadAll(HostWeightsOf(layout)));
    return context_.backend.Synchronize();
  }

 private:
  absl::Status LoadAll(std::span<const WeightSlice> slices) {
    for (const WeightSlice& slice : slices) {
      RETURN_IF_ERROR(slice.is_packed() ? LoadPacked(slice) : LoadFloats(slice));
    }
    return absl::OkStatus();
  }

  Backend& backend() const { return host_ != nullptr ? *host_->cpu : context_.backend; }

  MatrixStack StackOf(const WeightSlice& slice) const {
    if (host_ == nullptr) return context_.arena.StackOf(*slice.tensor);
    return {{host_->At<std::byte>(slice.region), slice.tensor->type, slice.rows.size(),
             slice.columns.size()},
            slice.region.bytes / slice.experts.size()};
  }

  // Puts some rows of a slice into the staging buffer. They are counted as the device holds them.
  absl::Status Stage(const WeightUse& use, int expert, Range rows) {
    const int64_t row_bytes = RowBytes(use.tensor->type, use.columns.size());
    staging_.resize(rows.size() * row_bytes);
    const int run_rows = use.rows.first.size();
    for (int row = rows.begin; row < rows.end;) {
      const int first = use.rows[row / run_rows].begin + row % run_rows;
      const int count = std::min(rows.end - row, run_rows - row % run_rows);
      const std::span out =
          std::span(staging_).subspan((row - rows.begin) * row_bytes, count * row_bytes);
      RETURN_IF_ERROR(ReadRows(use, expert, {first, first + count}, out));
      row += count;
    }
    return absl::OkStatus();
  }

  // `rows` are the tensor's own.
  absl::Status ReadRows(const WeightUse& use, int expert, Range rows, std::span<std::byte> out) {
    const StridedRange& columns = use.columns;
    if (columns.count == 1)
      return ReadPiece(model_, {use.tensor, rows, columns.first, expert}, out);
    const int64_t run_bytes = RowBytes(use.tensor->type, columns.first.size());
    std::vector<std::byte> run(rows.size() * run_bytes);
    for (int i = 0; i < columns.count; ++i) {
      RETURN_IF_ERROR(ReadPiece(model_, {use.tensor, rows, columns[i], expert}, run));
      for (int row = 0; row < rows.size(); ++row) {
        std::copy_n(&run[row * run_bytes], run_bytes, &out[(row * columns.count + i) * run_bytes]);
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<float>> ReadFloats(const WeightUse& use) {
    RETURN_IF_ERROR(Stage(use, 0, {0, use.rows.size()}));
    std::vector<float> floats(use.values());
    Dequantize(use.tensor->type, staging_, floats);
    ASSIGN_OR_RETURN(const float scale, ReadMatrixScale(model_, *use.tensor, 0));
    for (float& value : floats) value *= scale;
    return floats;
  }

  template <typename T>
  void Upload(const std::vector<T>& values, const Region& region) const {
    backend().CopyIn(host_ != nullptr ? host_->At<T>(region) : context_.arena.At<T>(region),
                     values.data(), std::span(values).size_bytes());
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

  absl::Status LoadFloats(const WeightSlice& slice) {
    ASSIGN_OR_RETURN(const std::vector<float> floats, ReadFloats(slice));
    Upload(floats, slice.region);
    return absl::OkStatus();
  }

  absl::Status LoadPacked(const WeightSlice& slice) {
    if (slice.tensor->reordered) {
      ASSIGN_OR_RETURN(const std::vector<int32_t> order, ReadColumnOrder(model_, *slice.tensor));
      Upload(order, slice.column_order);
    }
    for (int expert = slice.experts.begin; expert < slice.experts.end; ++expert) {
      RETURN_IF_ERROR(LoadMatrix(slice, expert));
    }
    return absl::OkStatus();
  }

  absl::Status LoadMatrix(const WeightSlice& slice, int expert) {
    const int64_t row_bytes = RowBytes(slice.tensor->type, slice.columns.size());
    const int64_t batch_bytes =
        HasScatteredRows(*slice.tensor) ? kScatteredStagingBytes : kStagingBytes;
    const int batch_rows = static_cast<int>(
        std::max<int64_t>(1, batch_bytes / row_bytes / Backend::kUploadRowMultiple) *
        Backend::kUploadRowMultiple);
    Matrix matrix = StackOf(slice)[expert - slice.experts.begin];
    ASSIGN_OR_RETURN(matrix.scale, ReadMatrixScale(model_, *slice.tensor, expert));
    for (int row = 0; row < matrix.rows; row += batch_rows) {
      RETURN_IF_ERROR(Stage(slice, expert, {row, std::min(row + batch_rows, matrix.rows)}));
      backend().UploadRows(matrix, row, staging_);
      done_bytes_ += std::ssize(staging_);
      if (!progress_(done_bytes_, total_bytes_)) return Cancelled("the load was cancelled");
    }
    return absl::OkStatus();
  }

  const Model& model_;
  const ShardContext& context_;
  const LoadProgress& progress_;
  const HostSpace* host_ = nullptr;  // While the weights in host RAM are loaded.
  std::vector<std::byte> staging_;
  int64_t done_bytes_ = 0;
  int64_t total_bytes_ = 0;
};

}  // namespace

std::vector<TensorPiece> PiecesOf(const ModelSpec& model, const ShardLayout& layout,
                                  const Limits& limits) {
  std::vector<TensorPiece> pieces;
  for (const auto& [rope, region] : RopesOf(model, layout)) {
    const RopeRates& rates = rope->RatesFor(limits.context);
    if (rates.divisors) AddPieces(WholeVector(*rates.divisors), pieces);
  }
  for (const WeightSlice& slice : layout.weights) AddPieces(slice, pieces);
  for (const WeightSlice& slice : HostWeightsOf(layout)) AddPieces(slice, pieces);
  if (layout.ngram_rows.bytes > 0) {
    const std::vector<TensorPiece> table = PiecesOf(model.Find<NgramSpec>()->table);
    pieces.insert(pieces.end(), table.begin(), table.end());
  }
  return pieces;
}

absl::Status LoadWeights(const Model& model, const ShardContext& context,
                         const LoadProgress& progress) {
  return Loader(model, context, progress).Run();
}

}  // namespace plimsoll
