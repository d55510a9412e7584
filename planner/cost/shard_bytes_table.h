// Tables that give the bytes of a rank's share in constant time, for the search. The result is
// never less than LayOutShard's total. When all layers have one shape, it is within one vocabulary
// row of it.
#ifndef PLIMSOLL_PLANNER_COST_SHARD_BYTES_TABLE_H_
#define PLIMSOLL_PLANNER_COST_SHARD_BYTES_TABLE_H_

#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "model/spec.h"
#include "planner/cost/split_granularity.h"
#include "shard/layout_parts.h"
#include "shard/shard.h"

namespace plimsoll {

// The bytes of each run of head units that a rank of one role can hold. Runs of equal cost share an
// entry. Where a run starts matters only if it changes which blocks of the output projection are
// kept, so most models have one entry for each length.
class HeadBytesTable {
 public:
  struct Entry {
    std::vector<int64_t> weight_bytes;  // [layers + 1] running total
    std::vector<Range> heads;           // [layers] of the first run that had this entry
    ActivationWidths widths;
    std::vector<int64_t> kv_bytes;  // [layers + 1] running total, for `kv_limits`
    Limits kv_limits;
  };

  HeadBytesTable(const ModelSpec& model, const SplitGranularity& granularity, const Role& role);

  // Small numbers, counted from 0.
  int IdOf(Range units) {
    int& id = ids_[units.begin * units_ + units.size() - 1];
    if (id < 0) id = Enter(units);
    return id;
  }
  // Valid until the next call of either function.
  const Entry& At(int id, const Limits& limits);

 private:
  int Enter(Range units);

  const ModelSpec& model_;
  const SplitGranularity& granularity_;
  Role role_;
  int units_;
  std::vector<int> ids_;  // [first unit, length - 1]; -1 until it is asked for
  std::vector<Entry> bytes_table_;
};

// Fills its tables on first use. Keeps a reference to the model.
class ShardBytesTable {
 public:
  explicit ShardBytesTable(const ModelSpec& model) : model_(model), granularity_(model) {}
  ShardBytesTable(const ShardBytesTable&) = delete;

  const ModelSpec& model() const { return model_; }
  const SplitGranularity& granularity() const { return granularity_; }

  HeadBytesTable& Heads(const Role& role);

  // Never falls when the share grows, or when `layers` grows and the role stays. The rank that
  // `closes` its stage is the last, whose final block of columns may be short.
  int64_t ArenaBytes(const Role& role, bool closes, Range layers,
                     const HeadBytesTable::Entry& heads, int column_units, const Limits& limits);

  // A layer on one device. No split holds it in less.
  struct Uncut {
    int64_t all_bytes = 0;  // With its KV, and the embedding in the first and the head in the last.
    int64_t weight_bytes = 0;  // Its own.
  };
  std::vector<Uncut> UncutLayers(DeviceKind kind, const Limits& limits);

 private:
  struct ColumnBytes {
    std::vector<int64_t> weight_bytes;  // [layers + 1] running total
    ActivationWidths::FeedForward widths;
  };

  const ColumnBytes& Columns(const Role& role, bool closes, int units);

  const ModelSpec& model_;
  SplitGranularity granularity_;
  std::map<std::tuple<DeviceKind, bool, int>, HeadBytesTable>
      heads_;                                  // By kind, leading and units.
  std::vector<ColumnBytes> columns_[2][2][2];  // [on a GPU][leads][closes][units]
};

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_COST_SHARD_BYTES_TABLE_H_
