// Tensor parallelism within one stage: divides its attention heads and feed-forward columns among
// its ranks, so that each share fits its rank's memory and the slowest rank is as fast as possible.
#ifndef PLIMSOLL_PLANNER_SEARCH_STAGE_PARTITIONER_H_
#define PLIMSOLL_PLANNER_SEARCH_STAGE_PARTITIONER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "planner/core/options.h"
#include "planner/cost/capacity.h"
#include "planner/cost/shard_bytes_table.h"
#include "planner/cost/speed.h"
#include "planner/cost/split.h"
#include "planner/hardware/cluster.h"

namespace plimsoll {

// Assigns `total` units, from 1 to `most[i]` each, so that the largest units * `seconds[i]` is
// least. Among equals the earlier get more. `most` must allow it.
std::vector<int> Spread(int total, const std::vector<double>& seconds,
                        const std::vector<int>& most);

// The largest units[i] * seconds[i].
double Slowest(const std::vector<int>& units, const std::vector<double>& seconds);

// Keeps references to `bytes_table` and `cluster`.
class StagePartitioner {
 public:
  // Each device is taken to have `extra_bytes` more than it has.
  StagePartitioner(ShardBytesTable& bytes_table, const Cluster& cluster, const PlanOptions& options,
                   const Limits& limits, int64_t extra_bytes = 0);

  const SplitGranularity& granularity() const { return bytes_table_.granularity(); }
  const Cluster& cluster() const { return cluster_; }
  int layers() const { return static_cast<int>(bytes_table_.model().layers.size()); }

  // Exact: false only if no partition fits. So more memory never turns true into false.
  bool Fits(Group group, Range layers);

  // The fastest partition that fits, if any does.
  std::optional<std::vector<Share>> Partition(Group group, Range layers, const SpeedModel& speed);

  // Whether the stage fits with the shares that it has.
  bool Holds(const StageSplit& stage);

  // How full the fullest rank is, from 0 to 1.
  double Fullness(const StageSplit& stage);

  // Quick bounds: a group cannot fit layers whose LeastBytes is over the sum of its RoomBytes.
  int64_t LeastBytes(Range layers) const {
    return least_[layers.end].all_bytes - least_[layers.begin].all_bytes;
  }
  int64_t LeastLayerWeightBytes(Range layers) const {
    return least_[layers.end].weight_bytes - least_[layers.begin].weight_bytes;
  }
  int64_t RoomBytes(int device, int width) const { return room_bytes_[width > 1][device]; }
  int64_t RoomBytes(Group group) const;

 private:
  RankCapacity CapacityOf(Group group, int rank, Range layers);
  std::vector<RankCapacity> CapacitiesOf(Group group, Range layers);

  ShardBytesTable& bytes_table_;
  const Cluster& cluster_;
  Limits limits_;
  std::vector<int64_t> usable_bytes_;          // [devices]
  std::vector<int64_t> room_bytes_[2];         // [devices] alone, and in a group
  std::vector<ShardBytesTable::Uncut> least_;  // [layers + 1] running total
};

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_SEARCH_STAGE_PARTITIONER_H_
