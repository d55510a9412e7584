// Where blocks are cut between the ranks of a stage. A rank's share is a run of head units and a
// run of column units, and is the same in every layer of the stage. Each block turns the run on its
// axis into its own items.
#ifndef PLIMSOLL_PLANNER_COST_SPLIT_GRANULARITY_H_
#define PLIMSOLL_PLANNER_COST_SPLIT_GRANULARITY_H_

#include <vector>

#include "model/spec.h"
#include "shard/shard.h"

namespace plimsoll {

// Both at least 1.
struct Share {
  int head_units = 0;
  int column_units = 0;  // Of the blocks on that axis, and of the vocabulary.
};

// Below, `width` is the number of ranks in the stage.
class SplitGranularity {
 public:
  explicit SplitGranularity(const ModelSpec& model);

  // The most ranks that can each have a head and a column unit.
  int max_width() const;
  // A unit is a KV head with its query heads. With more ranks than KV heads, each rank has one unit
  // and neighbours share a KV head.
  int head_units(int width) const;
  // The units of the main cut. Other blocks on that axis round a share to the nearest of their own.
  int column_units(int width) const;
  Share all(int width) const { return {head_units(width), column_units(width)}; }

  // See LatestCut in shard/pool_sizes.h.
  int latest_cut() const { return latest_cut_; }

  // Of the blocks that hold most of the weights on the column axis.
  const BlockCut& main_cut() const { return main_cut_; }
  // Every different cut in the model.
  const std::vector<BlockCut>& cuts() const { return cuts_; }

  // What a run of units on the cut's axis comes to.
  Range Items(const BlockCut& cut, int width, Range units) const;
  Range VocabRows(int width, Range units) const;

  // The most that `count` column units come to on a rank after the first, wherever they start.
  int MostItems(const BlockCut& cut, int width, int count) const;
  int MostVocabRows(int width, int count) const;

  // The shard of one rank, which has these two runs of units.
  Shard ShardOf(DeviceKind kind, Range layers, int rank, int width, Range heads,
                Range columns) const;
  std::vector<Shard> Shards(DeviceKind kind, Range layers, const std::vector<Share>& shares) const;

 private:
  const ModelSpec& model_;
  std::vector<BlockCut> cuts_;
  BlockCut main_cut_;
  int latest_cut_;
  int fewest_heads_ = kMaxDevices;
  int fewest_kv_heads_ = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_COST_SPLIT_GRANULARITY_H_
