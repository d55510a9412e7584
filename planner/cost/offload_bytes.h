// How much of a GPU's shard must go to host RAM, for the search. Like ShardBytesTable, it is never
// below the layout, in either memory space.
#ifndef PLIMSOLL_PLANNER_COST_OFFLOAD_BYTES_H_
#define PLIMSOLL_PLANNER_COST_OFFLOAD_BYTES_H_

#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "planner/core/options.h"
#include "planner/cost/shard_bytes_table.h"
#include "planner/cost/split.h"
#include "planner/hardware/cluster.h"
#include "shard/offload_layout.h"

namespace plimsoll {

// A longer step always streams, which bounds the CPU's scratch.
inline constexpr int kMostCpuTokens = 512;

// Keeps references to `bytes_table` and `cluster`. The stages that it takes are of GPUs, and have
// their shares.
class OffloadBytes {
 public:
  OffloadBytes(ShardBytesTable& bytes_table, const Cluster& cluster, const PlanOptions& options);

  // The RAM that a host's GPUs share.
  int64_t budget_bytes(int host) const { return budget_bytes_[host]; }
  // What a card has for its arena and its runtime.
  int64_t usable_bytes(int device) const { return usable_bytes_[device]; }

  // Sets `stage.offloads` to the fewest parts with which each card holds the rest, spread evenly
  // over the layers. False if a card is too small even then. It does not look at the budgets.
  bool Fill(StageSplit& stage, const Limits& limits);
  // Whether the cards hold the stage with the offloads that it has, and `spare_bytes` over.
  bool Holds(const StageSplit& stage, const Limits& limits, int64_t spare_bytes);
  // Adds its ranks' allocations in RAM to `bytes_by_host`.
  void AddHostBytes(const StageSplit& stage, const Limits& limits,
                    std::vector<int64_t>& bytes_by_host);
  // Makes this share of the experts on each card a cache, which puts a copy of them in RAM.
  void MakeCaches(StageSplit& stage, double share);

 private:
  // Of one layer's MovableBlock.
  struct PartBytes {
    int parts = 0;
    int64_t on_card = 0;  // Of one part, as is the next.
    int64_t in_ram = 0;
    OffloadNeed need;
  };
  struct Rank {
    int device;
    Role role;
    Range heads;
    Range columns;
    std::span<const PartBytes> layers;  // The stage's.
  };

  std::vector<Rank> RanksOf(const StageSplit& stage);
  // By how much the card is too small for the whole shard.
  int64_t Excess(const Rank& rank, Range layers, const Limits& limits);
  // What it takes on the card to use host RAM at all.
  int64_t CardOverhead(const Rank& rank, const Limits& limits) const;
  static int64_t FreedBytes(const Rank& rank, const std::vector<LayerOffload>& layers);
  int64_t HostBytes(const Rank& rank, const std::vector<LayerOffload>& layers,
                    const Limits& limits) const;

  ShardBytesTable& bytes_table_;
  const Cluster& cluster_;
  std::vector<int64_t> budget_bytes_;  // [hosts]
  std::vector<int64_t> usable_bytes_;  // [devices]
  // For all the model's layers, by the stage's width and the rank's column units.
  std::map<std::tuple<int, int, int>, std::vector<PartBytes>> tables_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_COST_OFFLOAD_BYTES_H_
