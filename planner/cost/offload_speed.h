// The cost model for a stage whose GPUs keep parts in host RAM. docs/offload.md gives the formulas.
#ifndef PLIMSOLL_PLANNER_COST_OFFLOAD_SPEED_H_
#define PLIMSOLL_PLANNER_COST_OFFLOAD_SPEED_H_

#include <map>
#include <string>
#include <vector>

#include "model/spec.h"
#include "planner/cost/split.h"
#include "planner/hardware/cluster.h"
#include "shard/movable_block.h"

namespace plimsoll {

// Of one step, in seconds.
struct OffloadTime {
  double waiting =
      0;              // For the CPU or the link, beyond what cards with all the weights would take.
  double turns = 0;   // To the CPU and back.
  double on_cpu = 0;  // All of the CPU's work, with the cache's admissions, hidden or not.
  std::map<int, double> busy_by_host;  // For which a host's CPU or RAM can serve no other stage.
  std::string limit;                   // What `waiting` is for, in words.

  double added() const { return waiting + turns; }
};

// Keeps references to its arguments. The stage has offloads.
class OffloadSpeed {
 public:
  OffloadSpeed(const ModelSpec& model, const Cluster& cluster, const SplitGranularity& granularity,
               const StageSplit& stage);

  // Tokens choose their experts at random, unless those `recur` as the cache assumes.
  OffloadTime OnCpu(int tokens, bool recur = false) const;
  // `attention_seconds` is one layer's, beside which the first batches cross.
  OffloadTime Streamed(int tokens, double attention_seconds = 0) const;
  // The longest step, up to `most_tokens`, that the CPU ends sooner than streaming does.
  int Crossover(int most_tokens) const;

 private:
  const Device& CardOf(size_t rank) const { return cluster_.devices[stage_.devices[rank]]; }

  const ModelSpec& model_;
  const Cluster& cluster_;
  const StageSplit& stage_;
  std::vector<std::vector<MovableBlock>> blocks_;  // [ranks, layers]
  std::map<int, std::vector<int>> lenders_;        // By host.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_COST_OFFLOAD_SPEED_H_
