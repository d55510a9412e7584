// Finds a card's ProductThresholds, by timing each tier at a shard's own shapes.
#ifndef PLIMSOLL_WORKER_TUNING_TIER_TIMING_H_
#define PLIMSOLL_WORKER_TUNING_TIER_TIMING_H_

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kernels/backend.h"
#include "shard/layout.h"

namespace plimsoll {

// Each makes all products take one tier, in the order of ProductThresholds. The last is cuBLAS.
inline constexpr ProductThresholds kForcedTiers[] = {
    {kAnyTokens, 0, 0}, {0, kAnyTokens, 0}, {0, 0, kAnyTokens}, {0, 0, 0}};
inline constexpr int kTiers = std::size(kForcedTiers);

// Index into kForcedTiers.
int TierFor(const ProductThresholds& thresholds, int tokens);

struct TimedShape {
  TensorType type = TensorType::kF32;
  int rows = 0;
  int columns = 0;
  int count = 0;  // Of the shard's matrices that have it.
};

// The few shapes that most of the layers' quantised weights have, leaving out experts.
std::vector<TimedShape> ShapesToTime(const ModelSpec& model, const ShardLayout& layout);

struct TierSeconds {
  int tokens = 0;
  std::array<double, kTiers> seconds = {};  // Infinite for a tier that was not timed.
};

// For 4, 8, 16... tokens, up to a whole step's, as far as there is time before `deadline`. The back
// end has thresholds, which it keeps, and no workspace.
absl::StatusOr<std::vector<TierSeconds>> TimeTiers(Backend& backend,
                                                   std::span<const TimedShape> shapes,
                                                   const WorkspaceShape& workspace,
                                                   int64_t most_bytes, absl::Time deadline);

// Those that lose least to the fastest tier, over all sizes alike. A size keeps its `usual` tier
// unless another was timed to be clearly faster, and one or two tokens always keep the first.
ProductThresholds BestThresholds(std::span<const TierSeconds> timings,
                                 const ProductThresholds& usual);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_TUNING_TIER_TIMING_H_
