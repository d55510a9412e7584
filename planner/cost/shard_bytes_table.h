// Tables that give the bytes of a rank's share in constant time, for the search. The result is
// never less than LayOutShard's total. When all blocks on an axis have one cut, it is within one
// vocabulary row of it.
#ifndef PLIMSOLL_PLANNER_COST_SHARD_BYTES_TABLE_H_
#define PLIMSOLL_PLANNER_COST_SHARD_BYTES_TABLE_H_

#include <cstdint>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "model/spec.h"
#include "planner/cost/split_granularity.h"
#include "shard/layout_parts.h"
#include "shard/shard.h"

namespace plimsoll {

// What a rank's slices of all the blocks on one axis take.
class AxisBytes {
 public:
  AxisBytes() = default;
  // `items_of(cut)` gives the rank's items of a block.
  template <typename ItemsOf>
  AxisBytes(const ModelSpec& model, CutAxis axis, const Role& role, const ItemsOf& items_of);

  bool empty() const { return weight_bytes_.empty(); }
  const ScratchNeed& scratch() const { return scratch_; }
  int64_t WeightBytes(Range layers) const {
    return weight_bytes_[layers.end] - weight_bytes_[layers.begin];
  }
  int64_t StateBytes(Range layers, const Limits& limits);
  bool CostsTheSameAs(const AxisBytes& other) const;

 private:
  struct StatefulBlock {
    int layer;
    const BlockSpec* block;
    BlockSlice slice;
  };

  std::vector<int64_t> weight_bytes_;  // [layers + 1] running total
  ScratchNeed scratch_;
  std::vector<StatefulBlock> stateful_;
  std::vector<int64_t> state_bytes_;  // [layers + 1] running total, for `state_limits_`
  Limits state_limits_;
};

// The bytes of each run of head units that a rank of one role can hold. Runs of equal cost share an
// entry. Where a run starts matters only if it changes which blocks of the output projection are
// kept, so most models have one entry for each length.
class HeadBytesTable {
 public:
  HeadBytesTable(const ModelSpec& model, const SplitGranularity& granularity, const Role& role);

  // Small numbers, counted from 0.
  int IdOf(Range units) {
    int& id = ids_[units.begin * units_ + units.size() - 1];
    if (id < 0) id = Enter(units);
    return id;
  }
  // Valid until the next call of IdOf.
  AxisBytes& At(int id) { return entries_[id]; }

 private:
  int Enter(Range units);

  const ModelSpec& model_;
  const SplitGranularity& granularity_;
  Role role_;
  int units_;
  std::vector<int> ids_;  // [first unit, length - 1]; -1 until it is asked for
  std::vector<AxisBytes> entries_;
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
  int64_t ArenaBytes(const Role& role, bool closes, Range layers, AxisBytes& heads,
                     int column_units, const Limits& limits);

  // A layer on one device. No split holds it in less.
  struct Uncut {
    int64_t all_bytes =
        0;  // With its state, and the embedding in the first and the head in the last.
    int64_t weight_bytes = 0;  // Its own.
  };
  std::vector<Uncut> UncutLayers(DeviceKind kind, const Limits& limits);

 private:
  struct Drafter {
    Limits limits;
    int64_t bytes = 0;
    ScratchNeed scratch;
  };

  AxisBytes& Columns(const Role& role, bool closes, int units);
  const Drafter& DrafterOf(const Role& role, const Limits& limits);

  const ModelSpec& model_;
  SplitGranularity granularity_;
  // By kind, leading and units.
  std::map<std::tuple<DeviceKind, bool, int>, HeadBytesTable> heads_;
  // [on a GPU][leads][closes][how many of the cuts deal whole experts][units]
  std::vector<std::vector<AxisBytes>> columns_[2][2][2];
  Drafter drafters_[2][2][2];  // [on a GPU][in the first stage][alone in its stage]
};

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_COST_SHARD_BYTES_TABLE_H_
