// Where a model's drafter lies in the arena of the rank that samples.
#ifndef PLIMSOLL_SHARD_DRAFTER_LAYOUT_H_
#define PLIMSOLL_SHARD_DRAFTER_LAYOUT_H_

#include <array>
#include <vector>

#include "shard/carver.h"

namespace plimsoll {

// LayOutShard calls each Carve method in that part of the arena. The arguments must outlive it.
class DrafterCarver {
 public:
  DrafterCarver(const ModelSpec& model, const Role& role, const Limits& limits, Carver& carver);

  void CarveWeights();
  void CarveState();
  void CarveOwnScratch();
  // See ShardLayout::drafter.
  ShardLayout Within(const ShardLayout& host) const;

 private:
  void CarvePredictionEnds(const PredictionInput& input);

  const ModelSpec& model_;
  const ModelSpec& own_;  // The drafter's.
  const Role& role_;
  const Limits& limits_;
  Carver& carver_;
  std::vector<Region> rope_frequencies_;
  std::vector<std::vector<BlockLayout>> layers_;
  std::array<Region, 2> layer_inputs_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_SHARD_DRAFTER_LAYOUT_H_
