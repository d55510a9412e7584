#include "planner/prices.h"

#include <algorithm>

#include "planner/layout.h"

namespace plimsoll {
namespace {

int64_t Over(const std::vector<int64_t>& running_total, Range layers) {
  return running_total[layers.end] - running_total[layers.begin];
}

}  // namespace

HeadPrices::HeadPrices(const ModelSpec& model, const Cuts& cuts, const Role& role)
    : model_(model),
      cuts_(cuts),
      role_(role),
      units_(cuts.head_units(role.width)),
      ids_(static_cast<size_t>(units_) * units_, -1) {}

int HeadPrices::Enter(Range units) {
  Price price{.weight_bytes = {0}};
  for (const LayerSpec& layer : model_.layers) {
    const Range heads = price.heads.emplace_back(cuts_.Heads(layer, role_.width, units));
    price.weight_bytes.push_back(price.weight_bytes.back() +
                                 AttentionBytes(layer, heads, role_.kind, role_.leads));
    price.widths.CoverHeads(layer, heads);
  }
  const auto costs_the_same = [&](const Price& known) {
    if (known.weight_bytes != price.weight_bytes || known.widths != price.widths) return false;
    for (size_t i = 0; i < model_.layers.size(); ++i) {
      const LayerSpec& layer = model_.layers[i];
      if (KvHeadsOf(layer, known.heads[i]).size() != KvHeadsOf(layer, price.heads[i]).size()) {
        return false;
      }
    }
    return true;
  };
  const auto id = static_cast<int>(std::ranges::find_if(prices_, costs_the_same) - prices_.begin());
  if (id == std::ssize(prices_)) prices_.push_back(std::move(price));
  return id;
}

const HeadPrices::Price& HeadPrices::At(int id, const Limits& limits) {
  Price& price = prices_[id];
  if (price.kv_limits == limits) return price;
  price.kv_limits = limits;
  price.kv_bytes.assign(1, 0);
  for (size_t i = 0; i < model_.layers.size(); ++i) {
    price.kv_bytes.push_back(price.kv_bytes.back() +
                             LayerKvBytes(model_.layers[i], price.heads[i], limits));
  }
  return price;
}

HeadPrices& Prices::Heads(const Role& role) {
  const std::tuple key(role.kind, role.leads, cuts_.head_units(role.width));
  return heads_.try_emplace(key, model_, cuts_, role).first->second;
}

const Prices::ColumnPrice& Prices::Columns(const Role& role, bool closes, int units) {
  std::vector<ColumnPrice>& prices = columns_[role.kind == DeviceKind::kCuda][role.leads][closes];
  const int all = cuts_.column_units();
  prices.resize(all + 1);
  ColumnPrice& price = prices[units];
  if (!price.weight_bytes.empty()) return price;
  price.weight_bytes.push_back(0);
  for (const LayerSpec& layer : model_.layers) {
    const int columns =
        closes ? cuts_.Columns(layer, {all - units, all}).size() : cuts_.MostColumns(layer, units);
    price.widths.Cover(layer, columns);
    price.weight_bytes.push_back(price.weight_bytes.back() +
                                 FeedForwardBytes(layer, {0, columns}, role.kind, role.leads));
  }
  return price;
}

int64_t Prices::ArenaBytes(const Role& role, bool closes, Range layers,
                           const HeadPrices::Price& heads, int column_units, const Limits& limits) {
  const ColumnPrice& columns = Columns(role, closes, column_units);
  ActivationWidths widths = heads.widths;
  widths.ffn = columns.widths;
  const int vocab_rows = cuts_.MostVocabRows(column_units);
  return Over(heads.weight_bytes, layers) + Over(columns.weight_bytes, layers) +
         OuterWeightBytes(model_, role, vocab_rows) + Over(heads.kv_bytes, layers) +
         PageTableBytes(limits) + ScratchBytes(model_, role, widths, vocab_rows, limits);
}

std::vector<Prices::Uncut> Prices::UncutLayers(DeviceKind kind, const Limits& limits) {
  const Role middle{.kind = kind, .leads = true};
  HeadPrices& head_prices = Heads(middle);
  const HeadPrices::Price& heads =
      head_prices.At(head_prices.IdOf({0, cuts_.head_units(1)}), limits);
  const ColumnPrice& columns = Columns(middle, /*closes=*/true, cuts_.column_units());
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
