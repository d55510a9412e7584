#include "shard/movable_block.h"

#include <algorithm>

namespace plimsoll {
namespace {

// The CPU and the streamed batches run neither an adapter nor a column order.
bool IsPlain(const Projection* projection) {
  return !projection->weight.adapter && !projection->weight.reordered;
}

MovableBlock MovableOf(const ExpertsSpec& op, const BlockSlice& slice) {
  const Range experts = op.ExpertsOf(slice), columns = op.ColumnsOf(slice);
  return {.parts = experts.size(),
          .part_columns = columns.size(),
          .mixture = &op,
          .projections = {&op.gate, &op.up, &op.down},
          .experts = experts,
          .columns = columns};
}

MovableBlock MovableOf(const FeedForwardSpec& op, const BlockSlice& slice) {
  if (op.gate.bias || op.up.bias || op.down.bias || op.output_gate) return {};
  const int step = op.cut().step;
  const int part_columns = step * std::max(1, slice.items.size() / step / MovableBlock::kBatches);
  return {.parts = slice.items.size() / part_columns,
          .part_columns = part_columns,
          .projections = {&op.gate, &op.up, &op.down},
          .columns = slice.items};
}

void AddShare(const MovableBlock& block, Range experts, Range columns, WeightList& weights) {
  const int active = block.mixture != nullptr ? block.mixture->active : 1;
  const auto [gate, up, down] = block.projections;
  weights.AddRows(*gate, {columns}, experts, active);
  weights.AddRows(*up, {columns}, experts, active);
  weights.AddColumns(*down, {columns}, block.HasBias(MovableBlock::kDown), experts, active);
}

}  // namespace

int MovableBlock::RowsOf(int matrix) const {
  return matrix == kDown ? projections[kDown]->weight.rows : part_columns;
}

int MovableBlock::ColumnsOf(int matrix) const {
  return matrix == kDown ? part_columns : projections[matrix]->weight.columns;
}

bool MovableBlock::HasBias(int matrix) const {
  return projections[matrix]->bias && (matrix != kDown || slice.leads || mixture->IsDealt(slice));
}

WeightList MovableBlock::WeightsOfParts(Range run) const {
  WeightList weights;
  if (mixture != nullptr) {
    AddShare(*this, {experts.begin + run.begin, experts.begin + run.end}, columns, weights);
  } else {
    AddShare(*this, experts,
             {columns.begin + run.begin * part_columns, columns.begin + run.end * part_columns},
             weights);
  }
  return weights;
}

WeightList MovableBlock::WeightsWithout(int first_parts) const {
  WeightList rest;
  if (mixture != nullptr) {
    rest = WeightsOfParts({first_parts, parts});
  } else {
    AddShare(*this, experts, {columns.begin + first_parts * part_columns, columns.end}, rest);
  }
  WeightList weights;
  for (const WeightUse& use : rest) {
    // A stack of no experts stays, since it tells the router the block's shape.
    if (use.values() > 0 || (mixture != nullptr && use.is_packed())) weights.Add(use);
  }
  for (const WeightUse& use : WeightsOf(*block, slice)) {
    if (std::ranges::count(rest, use.tensor, &WeightUse::tensor) == 0) weights.Add(use);
  }
  return weights;
}

std::vector<MovableBlock> MovableBlocksOf(const ModelSpec& model, const Shard& shard) {
  // Every token reads a mixture's dense layers and shared experts, so those stay on the card.
  const bool is_mixture = model.Find<ExpertsSpec>() != nullptr;
  std::vector<MovableBlock> movable(shard.layers.size());
  for (int layer = shard.layers.begin; layer < shard.layers.end; ++layer) {
    const std::vector<BlockSpec>& blocks = model.layers[layer].blocks;
    MovableBlock& found = movable[layer - shard.layers.begin];
    for (int i = 0; i < std::ssize(blocks) && found.parts == 0; ++i) {
      const BlockSlice slice = shard.SliceOf(layer, i);
      const auto* experts = std::get_if<ExpertsSpec>(&blocks[i].op);
      const auto* dense = is_mixture ? nullptr : std::get_if<FeedForwardSpec>(&blocks[i].op);
      if (slice.items.size() == 0 || (experts == nullptr && dense == nullptr)) continue;
      MovableBlock block =
          experts != nullptr ? MovableOf(*experts, slice) : MovableOf(*dense, slice);
      if (block.parts == 0 || !std::ranges::all_of(block.projections, IsPlain)) continue;
      block.index = i;
      block.block = &blocks[i];
      block.slice = slice;
      found = block;
    }
  }
  return movable;
}

}  // namespace plimsoll
