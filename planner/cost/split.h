// What the search decides: which devices form each stage, its layers, and each rank's share.
#ifndef PLIMSOLL_PLANNER_COST_SPLIT_H_
#define PLIMSOLL_PLANNER_COST_SPLIT_H_

#include <span>
#include <vector>

#include "planner/cost/split_granularity.h"
#include "shard/shard.h"

namespace plimsoll {

// Indices into Cluster::devices, in rank order. All are of one kind.
using Group = std::span<const int>;

struct StageSplit {
  std::vector<int> devices;
  Range layers;
  std::vector<Share> shares;  // [devices.size()]; empty until they are assigned.
};

using Split = std::vector<StageSplit>;

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_COST_SPLIT_H_
