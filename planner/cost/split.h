// What the search decides: which devices form each stage, its layers, and each rank's share.
#ifndef PLIMSOLL_PLANNER_COST_SPLIT_H_
#define PLIMSOLL_PLANNER_COST_SPLIT_H_

#include <algorithm>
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
  std::vector<Share> shares;      // [devices.size()]; empty until they are assigned.
  std::vector<Offload> offloads;  // [devices.size()]; empty unless its GPUs use host RAM.
};

using Split = std::vector<StageSplit>;

inline bool Offloads(const Split& split) {
  return std::ranges::any_of(split,
                             [](const StageSplit& stage) { return !stage.offloads.empty(); });
}

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_COST_SPLIT_H_
