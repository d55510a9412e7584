#include "planner/cost/shard_bytes_table.h"

#include <algorithm>
#include <numeric>

namespace plimsoll {

template <typename ItemsOf>
AxisBytes::AxisBytes(const ModelSpec& model, CutAxis axis, const Role& role,
                     const ItemsOf& items_of)
    : weight_bytes_(1) {
  for (int index = 0; index < std::ssize(model.layers); ++index) {
    const LayerSpec& layer = model.layers[index];
    int64_t bytes =
        axis == CutAxis::kColumns ? plimsoll::WeightBytes(OwnWeightsOf(layer), role.kind) : 0;
    for (const BlockSpec& block : layer.blocks) {
      const BlockCut cut = CutOf(block);
      if (cut.axis != axis) continue;
      const BlockSlice slice{items_of(cut), role.width, role.leads};
      bytes += plimsoll::WeightBytes(WeightsOf(block, slice), role.kind);
      scratch_.Cover(ScratchOf(block, slice));
      if (StateOf(block, slice, TensorType::kF16).bytes > 0) {
        stateful_.push_back({index, &block, slice});
      }
    }
    weight_bytes_.push_back(weight_bytes_.back() + bytes);
  }
}

int64_t AxisBytes::StateBytes(Range layers, const Limits& limits) {
  if (stateful_.empty()) return 0;
  if (state_limits_ != limits) {
    state_limits_ = limits;
    state_bytes_.assign(weight_bytes_.size(), 0);
    for (const auto& [layer, block, slice] : stateful_) {
      state_bytes_[layer + 1] +=
          plimsoll::StateBytes(StateOf(*block, slice, limits.kv_type), limits);
    }
    std::partial_sum(state_bytes_.begin(), state_bytes_.end(), state_bytes_.begin());
  }
  return state_bytes_[layers.end] - state_bytes_[layers.begin];
}

bool AxisBytes::CostsTheSameAs(const AxisBytes& other) const {
  const auto need = [](const StatefulBlock& held) {
    return StateOf(*held.block, held.slice, TensorType::kF16);
  };
  return weight_bytes_ == other.weight_bytes_ && scratch_ == other.scratch_ &&
         std::ranges::equal(stateful_, other.stateful_, {}, need, need);
}

HeadBytesTable::HeadBytesTable(const ModelSpec& model, const SplitGranularity& granularity,
                               const Role& role)
    : model_(model),
      granularity_(granularity),
      role_(role),
      units_(granularity.head_units(role.width)),
      ids_(static_cast<size_t>(units_) * units_, -1) {}

int HeadBytesTable::Enter(Range units) {
  AxisBytes entry(model_, CutAxis::kHeads, role_,
                  [&](const BlockCut& cut) { return granularity_.Items(cut, role_.width, units); });
  const auto same = std::ranges::find_if(
      entries_, [&](const AxisBytes& known) { return known.CostsTheSameAs(entry); });
  const auto id = static_cast<int>(same - entries_.begin());
  if (same == entries_.end()) entries_.push_back(std::move(entry));
  return id;
}

HeadBytesTable& ShardBytesTable::Heads(const Role& role) {
  const std::tuple key(role.kind, role.leads, granularity_.head_units(role.width));
  return heads_.try_emplace(key, model_, granularity_, role).first->second;
}

AxisBytes& ShardBytesTable::Columns(const Role& role, bool closes, int units) {
  const int width = role.width;
  const int all = granularity_.column_units(width);
  const auto dealt = std::ranges::count_if(
      granularity_.cuts(), [&](const BlockCut& cut) { return cut.DealsExperts(width); });
  auto& tables = columns_[role.kind == DeviceKind::kCuda][role.leads][closes];
  tables.resize(granularity_.cuts().size() + 1);
  tables[dealt].resize(all + 1);
  AxisBytes& entry = tables[dealt][units];
  if (!entry.empty()) return entry;
  entry = AxisBytes(model_, CutAxis::kColumns, role, [&](const BlockCut& cut) {
    if (closes) return granularity_.Items(cut, width, {all - units, all});
    if (role.leads) return granularity_.Items(cut, width, {0, units});
    return Range{0, granularity_.MostItems(cut, width, units)};
  });
  return entry;
}

const ShardBytesTable::Drafter& ShardBytesTable::DrafterOf(const Role& role, const Limits& limits) {
  Drafter& entry = drafters_[role.kind == DeviceKind::kCuda][role.first_stage][role.width == 1];
  if (entry.limits != limits) {
    entry = {limits, DrafterBytes(model_, role, limits), DrafterScratch(*model_.drafter)};
  }
  return entry;
}

int64_t ShardBytesTable::ArenaBytes(const Role& role, bool closes, Range layers, AxisBytes& heads,
                                    int column_units, const Limits& limits) {
  AxisBytes& columns = Columns(role, closes, column_units);
  ScratchNeed scratch = heads.scratch();
  scratch.Cover(columns.scratch());
  int64_t drafter_bytes = 0;
  if (HoldsDrafter(role, limits)) {
    const Drafter& drafter = DrafterOf(role, limits);
    drafter_bytes = drafter.bytes;
    scratch.Cover(drafter.scratch);
  }
  const int vocab_rows = granularity_.MostVocabRows(role.width, column_units);
  return heads.WeightBytes(layers) + columns.WeightBytes(layers) +
         OuterWeightBytes(model_, role, vocab_rows) + heads.StateBytes(layers, limits) +
         columns.StateBytes(layers, limits) + TableBytes(limits) +
         ScratchBytes(model_, role, scratch, vocab_rows, limits) + drafter_bytes;
}

std::vector<ShardBytesTable::Uncut> ShardBytesTable::UncutLayers(DeviceKind kind,
                                                                 const Limits& limits) {
  const Role middle{.kind = kind, .leads = true};
  HeadBytesTable& head_table = Heads(middle);
  AxisBytes& heads = head_table.At(head_table.IdOf({0, granularity_.head_units(1)}));
  AxisBytes& columns = Columns(middle, /*closes=*/true, granularity_.column_units(1));
  std::vector<Uncut> layers;
  for (Range layer{0, 1}; layer.end <= std::ssize(model_.layers); layer.begin = layer.end++) {
    const int64_t weights = heads.WeightBytes(layer) + columns.WeightBytes(layer);
    const int64_t state = heads.StateBytes(layer, limits) + columns.StateBytes(layer, limits);
    layers.push_back({weights + state, weights});
  }
  // A tied head is free where one stage has both.
  const int64_t embedding = OuterWeightBytes(model_, {kind, true, false}, model_.vocab);
  layers.front().all_bytes += embedding;
  layers.back().all_bytes += OuterWeightBytes(model_, {kind, true, true}, model_.vocab) - embedding;
  return layers;
}

}  // namespace plimsoll
