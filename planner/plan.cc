#include "planner/plan.h"

namespace plimsoll {
namespace {

// The inverse of SplitGranularity::Shards.
std::vector<Share> SharesOf(const ModelSpec& model, const Stage& stage) {
  const SplitGranularity granularity(model);
  std::vector<Share> shares;
  Range heads;
  Range columns;
  for (const Placement& placement : stage.ranks) {
    const Shard& shard = placement.shard;
    const LayerSpec& layer = model.layers[shard.layers.begin];
    heads = {heads.end, heads.end + 1};
    while (granularity.Heads(layer, shard.width, heads).end < shard.slices.front().heads.end)
      ++heads.end;
    columns = {columns.end, columns.end + 1};
    while (granularity.VocabRows(columns).end < shard.vocab.end) ++columns.end;
    shares.push_back({.head_units = heads.size(), .column_units = columns.size()});
  }
  return shares;
}

}  // namespace

std::vector<const Placement*> Plan::Placements() const {
  std::vector<const Placement*> placements;
  for (const Stage& stage : stages) {
    for (const Placement& placement : stage.ranks) placements.push_back(&placement);
  }
  return placements;
}

Split SplitOf(const ModelSpec& model, const Plan& plan) {
  Split split;
  for (const Stage& stage : plan.stages) {
    split.push_back({.layers = stage.ranks.front().shard.layers, .shares = SharesOf(model, stage)});
    for (const Placement& placement : stage.ranks) split.back().devices.push_back(placement.device);
  }
  return split;
}

}  // namespace plimsoll
