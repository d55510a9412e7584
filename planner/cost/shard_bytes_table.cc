#include "planner/cost/shard_bytes_table.h"

#include <algorithm>

#include "shard/layout.h"

namespace plimsoll {
namespace {

int64_t Over(const std::vector<int64_t>& running_total, Range layers) {
  return running_total[layers.end] - running_total[layers.begin];
}

}  // namespace

HeadBytesTable::HeadBytesTable(const ModelSpec& model, const SplitGranularity& granularity,
                               const Role& role)
    : model_(model),
      granularity_(granularity),
      role_(role),
      units_(granularity.head_units(role.width)),
      ids_(static_cast<size_t>(units_) * units_, -1) {}

int HeadBytesTable::Enter(Range units) {
  Entry entry{.weight_bytes = {0}};
  for (const LayerSpec& layer : model_.layers) {
    const Range heads = entry.heads.emplace_back(granularity_.Heads(layer, role_.width, units));
    entry.weight_bytes.push_back(entry.weight_bytes.back() +
                                 AttentionBytes(layer, heads, role_.kind, role_.leads));
    entry.widths.CoverHeads(layer, heads);
  }
  const auto costs_the_same = [&](const Entry& known) {
    if (known.weight_bytes != entry.weight_bytes || known.widths != entry.widths) return false;
    for (size_t i = 0; i < model_.layers.size(); ++i) {
      const LayerSpec& layer = model_.layers[i];
      if (KvHeadsOf(layer, known.heads[i]).size() != KvHeadsOf(layer, entry.heads[i]).size()) {
        return false;
      }
    }
    return true;
  };
  const auto id =
      static_cast<int>(std::ranges::find_if(bytes_table_, costs_the_same) - bytes_table_.begin());
  if (id == std::ssize(bytes_table_)) bytes_table_.push_back(std::move(entry));
  return id;
}

const HeadBytesTable::Entry& HeadBytesTable::At(int id, const Limits& limits) {
  Entry& entry = bytes_table_[id];
  if (entry.kv_limits == limits) return entry;
  entry.kv_limits = limits;
  entry.kv_bytes.assign(1, 0);
  for (size_t i = 0; i < model_.layers.size(); ++i) {
    entry.kv_bytes.push_back(entry.kv_bytes.back() +
                             LayerKvBytes(model_.layers[i], entry.heads[i], limits));
  }
  return entry;
}

HeadBytesTable& ShardBytesTable::Heads(const Role& role) {
  const std::tuple key(role.kind, role.leads, granularity_.head_units(role.width));
  return heads_.try_emplace(key, model_, granularity_, role).first->second;
}

const ShardBytesTable::ColumnBytes& ShardBytesTable::Columns(const Role& role, bool closes,
                                                             int units) {
  std::vector<ColumnBytes>& bytes_table =
      columns_[role.kind == DeviceKind::kCuda][role.leads][closes];
  const int all = granularity_.column_units();
  bytes_table.resize(all + 1);
  ColumnBytes& entry = bytes_table[units];
  if (!entry.weight_bytes.empty()) return entry;
  entry.weight_bytes.push_back(0);
  for (const LayerSpec& layer : model_.layers) {
    const int columns = closes ? granularity_.Columns(layer, {all - units, all}).size()
                               : granularity_.MostColumns(layer, units);
    entry.widths.Cover(layer, columns);
    entry.weight_bytes.push_back(entry.weight_bytes.back() +
                                 FeedForwardBytes(layer, {0, columns}, role.kind, role.leads));
  }
  return entry;
}

int64_t ShardBytesTable::ArenaBytes(const Role& role, bool closes, Range layers,
                                    const HeadBytesTable::Entry& heads, int column_units,
                                    const Limits& limits) {
  const ColumnBytes& columns = Columns(role, closes, column_units);
  ActivationWidths widths = heads.widths;
  widths.ffn = columns.widths;
  const int vocab_rows = granularity_.MostVocabRows(column_units);
  return Over(heads.weight_bytes, layers) + Over(columns.weight_bytes, layers) +
         OuterWeightBytes(model_, role, vocab_rows) + Over(heads.kv_bytes, layers) +
         PageTableBytes(limits) + ScratchBytes(model_, role, widths, vocab_rows, limits);
}

std::vector<ShardBytesTable::Uncut> ShardBytesTable::UncutLayers(DeviceKind kind,
                                                                 const Limits& limits) {
  const Role middle{.kind = kind, .leads = true};
  HeadBytesTable& head_table = Heads(middle);
  const HeadBytesTable::Entry& heads =
      head_table.At(head_table.IdOf({0, granularity_.head_units(1)}), limits);
  const ColumnBytes& columns = Columns(middle, /*closes=*/true, granularity_.column_units());
  std::vector<Uncut> layers;
  for (Range layer{0, 1}; layer.end <= std::ssize(model_.layers); layer.begin = layer.end++) {
    const int64_t weights = Over(heads.weight_bytes, layer) + Over(columns.weight_bytes, layer);
    layers.push_back({weights + Over(heads.kv_bytes, layer), weights});
  }
  // A tied head is free where one stage has both.
  const int64_t embedding = OuterWeightBytes(model_, {kind, true, false}, model_.vocab);
  layers.front().all_bytes += embedding;
  layers.back().all_bytes += OuterWeightBytes(model_, {kind, true, true}, model_.vocab) - embedding;
  return layers;
}

}  // namespace plimsoll
