// Where a layer may be cut between the ranks of a stage. A rank's share is a run of head units and
// a run of column units, and is the same in every layer of the stage, whatever the layer's shape.
#ifndef PLIMSOLL_PLANNER_COST_SPLIT_GRANULARITY_H_
#define PLIMSOLL_PLANNER_COST_SPLIT_GRANULARITY_H_

#include <vector>

#include "model/spec.h"
#include "shard/shard.h"

namespace plimsoll {

// Both at least 1.
struct Share {
  int head_units = 0;
  int column_units = 0;  // Of the feed-forward, and of the vocabulary.
};

class SplitGranularity {
 public:
  explicit SplitGranularity(const ModelSpec& model);

  // The most ranks that can each have a head and a block of columns.
  int max_width() const;
  // A unit is a KV head with its query heads. With more ranks than KV heads, each rank has one unit
  // and neighbours share a KV head.
  int head_units(int width) const;
  int column_units() const { return column_units_; }

  Range Heads(const LayerSpec& layer, int width, Range units) const;
  Range Columns(const LayerSpec& layer, Range units) const;
  Range VocabRows(Range units) const;

  // The most that `count` units come to, wherever they start.
  int MostColumns(const LayerSpec& layer, int count) const;
  int MostVocabRows(int count) const;

  std::vector<Shard> Shards(DeviceKind kind, Range layers, const std::vector<Share>& shares) const;

 private:
  const ModelSpec& model_;
  int fewest_heads_;
  int fewest_kv_heads_;
  int column_units_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_COST_SPLIT_GRANULARITY_H_
