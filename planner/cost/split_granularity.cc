#include "planner/cost/split_granularity.h"

#include <algorithm>
#include <limits>

#include "shard/layout.h"

namespace plimsoll {
namespace {

int Scaled(int position, int to, int from) {
  return static_cast<int>(int64_t{position} * to / from);
}

int ColumnBlocks(const LayerSpec& layer) { return CeilDiv(layer.ffn_width, FfnCutColumns(layer)); }

int FirstHeadOfUnit(const LayerSpec& layer, int unit, int units) {
  const int group = layer.heads / layer.kv_heads;
  if (units <= layer.kv_heads) return Scaled(unit, layer.kv_heads, units) * group;
  // No unit straddles two KV heads, which would make its rank cache both.
  const int sharers = units / layer.kv_heads;
  const int less_shared = layer.kv_heads - units % layer.kv_heads;
  if (unit < less_shared * sharers) return Scaled(unit, group, sharers);
  return less_shared * group + Scaled(unit - less_shared * sharers, group, sharers + 1);
}

}  // namespace

SplitGranularity::SplitGranularity(const ModelSpec& model)
    : model_(model),
      fewest_heads_(std::numeric_limits<int>::max()),
      fewest_kv_heads_(std::numeric_limits<int>::max()),
      column_units_(model.vocab) {
  for (const LayerSpec& layer : model.layers) {
    fewest_heads_ = std::min(fewest_heads_, layer.heads);
    fewest_kv_heads_ = std::min(fewest_kv_heads_, layer.kv_heads);
    column_units_ = std::min(column_units_, ColumnBlocks(layer));
  }
}

int SplitGranularity::max_width() const { return std::min(fewest_heads_, column_units_); }

int SplitGranularity::head_units(int width) const { return std::max(width, fewest_kv_heads_); }

Range SplitGranularity::Heads(const LayerSpec& layer, int width, Range units) const {
  return {FirstHeadOfUnit(layer, units.begin, head_units(width)),
          FirstHeadOfUnit(layer, units.end, head_units(width))};
}

Range SplitGranularity::Columns(const LayerSpec& layer, Range units) const {
  const auto column = [&](int unit) {
    return std::min(layer.ffn_width,
                    Scaled(unit, ColumnBlocks(layer), column_units_) * FfnCutColumns(layer));
  };
  return {column(units.begin), column(units.end)};
}

Range SplitGranularity::VocabRows(Range units) const {
  return {Scaled(units.begin, model_.vocab, column_units_),
          Scaled(units.end, model_.vocab, column_units_)};
}

int SplitGranularity::MostColumns(const LayerSpec& layer, int count) const {
  const auto blocks =
      static_cast<int>(CeilDiv(int64_t{count} * ColumnBlocks(layer), column_units_));
  return std::min(layer.ffn_width, blocks * FfnCutColumns(layer));
}

int SplitGranularity::MostVocabRows(int count) const {
  return static_cast<int>(CeilDiv(int64_t{count} * model_.vocab, column_units_));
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
    Shard shard{.kind = kind, .rank = rank, .width = width, .layers = layers};
    shard.vocab = VocabRows(columns);
    for (int i = layers.begin; i < layers.end; ++i) {
      const LayerSpec& layer = model_.layers[i];
      shard.slices.push_back({Heads(layer, width, heads), Columns(layer, columns)});
    }
    shards.push_back(std::move(shard));
  }
  return shards;
}

}  // namespace plimsoll
