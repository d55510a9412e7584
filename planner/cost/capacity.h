#ifndef PLIMSOLL_PLANNER_COST_CAPACITY_H_
#define PLIMSOLL_PLANNER_COST_CAPACITY_H_

#include <cstdint>
#include <vector>

#include "planner/cost/shard_bytes_table.h"

namespace plimsoll {

// What one rank of a stage has room for. Keeps references to `bytes_table` and `limits`.
class RankCapacity {
 public:
  // `arena_bytes` is the largest arena that the rank can have.
  RankCapacity(ShardBytesTable& bytes_table, const Limits& limits, const Role& role, Range layers,
               int64_t arena_bytes);

  // Negative when the share does not fit.
  int64_t SpareBytes(Range head_units, int column_units);

  // The most column units that fit beside these heads; 0 if none do.
  int MostColumnUnits(Range head_units) {
    const size_t id = head_table_->IdOf(head_units);
    if (id >= most_column_units_.size()) most_column_units_.resize(id + 1, -1);
    if (most_column_units_[id] < 0) most_column_units_[id] = SearchColumnUnits(head_units);
    return most_column_units_[id];
  }

 private:
  int SearchColumnUnits(Range head_units);

  ShardBytesTable* bytes_table_;
  HeadBytesTable* head_table_;
  const Limits* limits_;
  Role role_;
  Range layers_;
  int64_t arena_bytes_;
  std::vector<int> most_column_units_;  // By the heads' entry; -1 until it is asked for.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_COST_CAPACITY_H_
