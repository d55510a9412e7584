#include "planner/plan.h"

namespace plimsoll {

std::vector<const Placement*> Plan::Placements() const {
  std::vector<const Placement*> placements;
  for (const Stage& stage : stages) {
    for (const Placement& placement : stage.ranks) placements.push_back(&placement);
  }
  return placements;
}

Split SplitOf(const Plan& plan) {
  Split split;
  for (const Stage& stage : plan.stages) {
    split.push_back({.layers = stage.ranks.front().shard.layers});
    for (const Placement& placement : stage.ranks) {
      split.back().devices.push_back(placement.device);
      split.back().shares.push_back(placement.share);
    }
  }
  return split;
}

}  // namespace plimsoll
