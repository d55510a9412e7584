// The arena that a share needs, in constant time. Never less than LayOutShard's total, and equal to
// it but for a vocabulary row when the model's layers have one shape.
#ifndef PLIMSOLL_PLANNER_PRICES_H_
#define PLIMSOLL_PLANNER_PRICES_H_

#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "model/spec.h"
#include "planner/cuts.h"
#include "planner/layout_parts.h"
#include "planner/shard.h"

namespace plimsoll {

// The runs of head units that the ranks of one role can have, sorted into those that cost the same.
// Where a run starts matters only if it changes the blocks of the output projection that are kept,
// so most models have one price for each length.
class HeadPrices {
 public:
  struct Price {
    std::vector<int64_t> weight_bytes;  // [layers + 1] running total
    std::vector<Range> heads;           // [layers] of the first run that had this price
    ActivationWidths widths;
    std::vector<int64_t> kv_bytes;  // [layers + 1] running total, for `kv_limits`
    Limits kv_limits;
  };

  HeadPrices(const ModelSpec& model, const Cuts& cuts, const Role& role);

  // Small numbers, counted from 0.
  int IdOf(Range units) {
    int& id = ids_[units.begin * units_ + units.size() - 1];
    if (id < 0) id = Enter(units);
    return id;
  }
  // Valid until the next call of either function.
  const Price& At(int id, const Limits& limits);

 private:
  int Enter(Range units);

  const ModelSpec& model_;
  const Cuts& cuts_;
  Role role_;
  int units_;
  std::vector<int> ids_;  // [first unit, length - 1]; -1 until it is asked for
  std::vector<Price> prices_;
};

// Fills its tables on first use. Keeps a reference to the model.
class Prices {
 public:
  explicit Prices(const ModelSpec& model) : model_(model), cuts_(model) {}
  Prices(const Prices&) = delete;

  const ModelSpec& model() const { return model_; }
  const Cuts& cuts() const { return cuts_; }

  HeadPrices& Heads(const Role& role);

  // Never falls when the share grows, or when `layers` grows and the role stays. The rank that
  // `closes` its stage is the last, whose final block of columns may be short.
  int64_t ArenaBytes(const Role& role, bool closes, Range layers, const HeadPrices::Price& heads,
                     int column_units, const Limits& limits);

  // A layer on one device. No split holds it in less.
  struct Uncut {
    int64_t all_bytes = 0;  // With its KV, and the embedding in the first and the head in the last.
    int64_t weight_bytes = 0;  // Its own.
  };
  std::vector<Uncut> UncutLayers(DeviceKind kind, const Limits& limits);

 private:
  struct ColumnPrice {
    std::vector<int64_t> weight_bytes;  // [layers + 1] running total
    ActivationWidths::FeedForward widths;
  };

  const ColumnPrice& Columns(const Role& role, bool closes, int units);

  const ModelSpec& model_;
  Cuts cuts_;
  std::map<std::tuple<DeviceKind, bool, int>, HeadPrices> heads_;  // By kind, leading and units.
  std::vector<ColumnPrice> columns_[2][2][2];  // [on a GPU][leads][closes][units]
};

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_PRICES_H_
