#include "planner/cost/split_granularity.h"

#include <algorithm>

#include "shard/pool_sizes.h"

namespace plimsoll {
namespace {

int Scaled(int position, int to, int from) {
  return static_cast<int>(int64_t{position} * to / from);
}

int FirstHeadOfUnit(const BlockCut& cut, int unit, int units) {
  const int group = cut.count / cut.kv_heads;
  if (units <= cut.kv_heads) return Scaled(unit, cut.kv_heads, units) * group;
  // No unit straddles two KV heads, which would make its rank cache both.
  const int sharers = units / cut.kv_heads;
  const int less_shared = cut.kv_heads - units % cut.kv_heads;
  if (unit < less_shared * sharers) return Scaled(unit, group, sharers);
  return less_shared * group + Scaled(unit - less_shared * sharers, group, sharers + 1);
}

// The nearest of the cut's own boundaries, except that the first rank never goes empty.
int FirstItemOfUnit(const BlockCut& cut, int unit, int units) {
  if (unit == 0) return 0;
  const int nearest = (Scaled(2 * unit, cut.units(), units) + 1) / 2;
  return std::min(cut.count, std::max(1, nearest) * cut.step);
}

}  // namespace

SplitGranularity::SplitGranularity(const ModelSpec& model)
    : model_(model), latest_cut_(LatestCut(model)) {
  std::vector<int64_t> weights;  // By cut.
  for (const LayerSpec& layer : model.layers) {
    for (const BlockSpec& block : layer.blocks) {
      const BlockCut cut = CutOf(block);
      const size_t index = std::ranges::find(cuts_, cut) - cuts_.begin();
      if (index == cuts_.size()) {
        cuts_.push_back(cut);
        weights.push_back(0);
      }
      if (cut.axis == CutAxis::kHeads) {
        fewest_heads_ = std::min(fewest_heads_, cut.count);
        if (fewest_kv_heads_ == 0 || cut.kv_heads < fewest_kv_heads_)
          fewest_kv_heads_ = cut.kv_heads;
        continue;
      }
      for (const WeightUse& use : WeightsOf(block, WholeOf(block))) {
        if (use.form == WeightForm::kMatrix) weights[index] += use.values();
      }
    }
  }
  if (!cuts_.empty()) main_cut_ = cuts_[std::ranges::max_element(weights) - weights.begin()];
}

int SplitGranularity::max_width() const {
  return std::min(fewest_heads_, column_units(kMaxDevices));
}

int SplitGranularity::head_units(int width) const { return std::max(width, fewest_kv_heads_); }

int SplitGranularity::column_units(int width) const {
  return std::min(model_.vocab, main_cut_.ForWidth(width).units());
}

Range SplitGranularity::Items(const BlockCut& cut, int width, Range units) const {
  if (cut.axis == CutAxis::kHeads) {
    return {FirstHeadOfUnit(cut, units.begin, head_units(width)),
            FirstHeadOfUnit(cut, units.end, head_units(width))};
  }
  const BlockCut own = cut.ForWidth(width);
  return {FirstItemOfUnit(own, units.begin, column_units(width)),
          FirstItemOfUnit(own, units.end, column_units(width))};
}

Range SplitGranularity::VocabRows(int width, Range units) const {
  return {Scaled(units.begin, model_.vocab, column_units(width)),
          Scaled(units.end, model_.vocab, column_units(width))};
}

int SplitGranularity::MostItems(const BlockCut& cut, int width, int count) const {
  const BlockCut own = cut.ForWidth(width);
  auto units = static_cast<int>(CeilDiv(int64_t{count} * own.units(), column_units(width)));
  if (count < column_units(width)) units = std::min(units, own.units() - 1);
  return std::min(own.count, units * own.step);
}

int SplitGranularity::MostVocabRows(int width, int count) const {
  return static_cast<int>(CeilDiv(int64_t{count} * model_.vocab, column_units(width)));
}

Shard SplitGranularity::ShardOf(DeviceKind kind, Range layers, int rank, int width, Range heads,
                                Range columns) const {
  Shard shard{.kind = kind, .rank = rank, .width = width, .layers = layers};
  shard.vocab = VocabRows(width, columns);
  for (int i = layers.begin; i < layers.end; ++i) {
    LayerSlice& slice = shard.slices.emplace_back();
    for (const BlockSpec& block : model_.layers[i].blocks) {
      const BlockCut cut = CutOf(block);
      slice.push_back(Items(cut, width, cut.axis == CutAxis::kHeads ? heads : columns));
    }
  }
  return shard;
}

std::vector<Shard> SplitGranularity::Shards(DeviceKind kind, Range layers,
                                            const std::vector<Share>& shares) const {
  const int width = static_cast<int>(shares.size());
  std::vector<Shard> shards;
  Range heads;
  Range columns;
  for (int rank = 0; rank < width; ++rank) {
    heads = {heads.end, heads.end + shares[rank].head_units};
    columns = {columns.end, columns.end + shares[rank].column_units};
    shards.push_back(ShardOf(kind, layers, rank, width, heads, columns));
  }
  return shards;
}

}  // namespace plimsoll
