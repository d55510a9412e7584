#include "worker/tuning/tier_timing.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "absl/cleanup/cleanup.h"
#include "base/clock.h"
#include "base/status.h"
#include "kernels/footprint.h"
#include "worker/tuning/device_timer.h"

namespace plimsoll {
namespace {

constexpr size_t kMostTimedShapes = 6;
constexpr int kLeastTimedTokens = 4;
// Past this, matrix-vector products could only lose, and would take most of the time to do so.
constexpr int kMostTimedMatvecTokens = 64;
// How much faster than the usual tier another must be. Less could be noise.
constexpr double kClearGain = 1.05;

// Of all the shapes' matrices. Each counts with the better of two tries.
absl::StatusOr<double> SecondsForShapes(Backend& backend, DeviceTimer& timer,
                                        std::span<const TimedShape> shapes, int tokens) {
  double total = 0;
  for (const TimedShape& shape : shapes) {
    const auto multiply = [&] {
      backend.Project({timer.input(), tokens,
                       timer.ColdMatrix(shape.type, shape.rows, shape.columns),
                       /*accumulate=*/false, timer.output()});
    };
    ASSIGN_OR_RETURN(const double first, timer.Seconds(multiply));
    ASSIGN_OR_RETURN(const double second, timer.Seconds(multiply));
    total += shape.count * std::min(first, second);
  }
  return total;
}

}  // namespace

int TierFor(const ProductThresholds& thresholds, int tokens) {
  if (tokens <= thresholds.most_matvec_tokens) return 0;
  if (tokens <= thresholds.most_int8_tokens) return 1;
  return tokens <= thresholds.most_f16_tokens ? 2 : 3;
}

std::vector<TimedShape> ShapesToTime(const ModelSpec& model, const ShardLayout& layout) {
  std::vector<TimedShape> shapes;
  for (const WeightSlice& weight : layout.weights) {
    const Tensor& tensor = *weight.tensor;
    const TimedShape shape{tensor.type, weight.rows.size(), weight.columns.size()};
    if (weight.form != WeightForm::kMatrix || tensor.stack > 1 ||
        InfoOf(tensor.type).block_values == 1 || &tensor == &model.head_or_embedding() ||
        shape.rows > layout.workspace_shape.matrix_rows) {
      continue;
    }
    auto same = std::ranges::find_if(shapes, [&](const TimedShape& other) {
      return other.type == shape.type && other.rows == shape.rows && other.columns == shape.columns;
    });
    if (same == shapes.end()) same = shapes.insert(same, shape);
    ++same->count;
  }
  std::ranges::stable_sort(shapes, std::greater(), [](const TimedShape& shape) {
    return int64_t{shape.count} * shape.rows * shape.columns;
  });
  shapes.resize(std::min(shapes.size(), kMostTimedShapes));
  return shapes;
}

absl::StatusOr<std::vector<TierSeconds>> TimeTiers(Backend& backend,
                                                   std::span<const TimedShape> shapes,
                                                   const WorkspaceShape& workspace,
                                                   int64_t most_bytes, absl::Time deadline) {
  // A model that is smaller than a cache is timed as one.
  int64_t all_bytes = 0, largest_bytes = 0;
  for (const TimedShape& shape : shapes) {
    const int64_t bytes =
        PackedMatrixBytes(backend.info().kind, shape.type, shape.rows, shape.columns);
    all_bytes += shape.count * bytes;
    largest_bytes = std::max(largest_bytes, bytes);
  }
  ASSIGN_OR_RETURN(const auto timer,
                   DeviceTimer::Create(backend, workspace,
                                       std::max(largest_bytes, std::min(all_bytes, most_bytes))));
  ProductThresholds& thresholds = *backend.thresholds();
  const absl::Cleanup restore = [&, usual = thresholds] { thresholds = usual; };

  std::vector<TierSeconds> timings;
  absl::Duration last_size;
  for (int tokens = kLeastTimedTokens; tokens <= workspace.step_tokens; tokens *= 2) {
    TierSeconds& timing = timings.emplace_back(TierSeconds{tokens});
    timing.seconds.fill(INFINITY);
    const absl::Time start = MonotonicNow();
    if (start + 2 * last_size > deadline) continue;
    for (int tier = tokens > kMostTimedMatvecTokens ? 1 : 0; tier < kTiers; ++tier) {
      thresholds = kForcedTiers[tier];
      ASSIGN_OR_RETURN(timing.seconds[tier], SecondsForShapes(backend, *timer, shapes, tokens));
    }
    last_size = MonotonicNow() - start;
  }
  return timings;
}

ProductThresholds BestThresholds(std::span<const TierSeconds> timings,
                                 const ProductThresholds& usual) {
  const auto loss = [&](const ProductThresholds& thresholds) {
    double sum = 0;
    for (const auto& [tokens, seconds] : timings) {
      const int tier = TierFor(thresholds, tokens), usual_tier = TierFor(usual, tokens);
      const double fastest = std::ranges::min(seconds);
      if (std::isinf(seconds[usual_tier])) {
        sum += tier == usual_tier ? 0 : INFINITY;
      } else {
        sum += seconds[tier] / fastest * (tier == usual_tier ? 1 : kClearGain);
      }
    }
    return sum;
  };
  // What wins at the largest size goes on winning.
  std::vector<int> ends = {kLeastTimedTokens / 2};
  for (const TierSeconds& timing : timings) ends.push_back(timing.tokens);
  if (!timings.empty()) ends.back() = kAnyTokens;

  ProductThresholds best = usual;
  for (size_t matvec = 0; matvec < ends.size(); ++matvec) {
    for (size_t int8 = matvec; int8 < ends.size(); ++int8) {
      for (size_t f16 = int8; f16 < ends.size(); ++f16) {
        const ProductThresholds tried{ends[matvec], ends[int8], ends[f16]};
        if (loss(tried) < loss(best)) best = tried;
      }
    }
  }
  return best;
}

}  // namespace plimsoll
