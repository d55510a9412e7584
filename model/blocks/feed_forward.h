#ifndef PLIMSOLL_MODEL_BLOCKS_FEED_FORWARD_H_
#define PLIMSOLL_MODEL_BLOCKS_FEED_FORWARD_H_

#include <algorithm>

#include "model/blocks/description.h"
#include "model/operator_options.h"

namespace plimsoll {

// Ranks share the inputs of a down projection in multiples of this. Inputs are rounded in groups of
// 32 whatever the weights' type, so such a cut does not change how they are rounded.
inline int ColumnStepOf(const Projection& down) {
  return std::max(32, InfoOf(down.weight.type).block_values);
}

// down (activation(gate x) * (up x)). A rank holds a run of the columns between the projections.
struct FeedForwardSpec {
  enum Buffer { kGated = 4 };

  int width = 0;  // A multiple of 8.
  Activation activation = Activation::kSilu;
  Projection gate;  // [width, hidden]
  Projection up;    // [width, hidden]
  Projection down;  // [hidden, width]

  BlockCut cut() const { return {.item = "column", .count = width, .step = ColumnStepOf(down)}; }

  void ListWeights(const BlockSlice& slice, WeightList& weights) const {
    weights.AddRows(gate, {slice.items});
    weights.AddRows(up, {slice.items});
    weights.AddColumns(down, {slice.items}, slice.leads);
  }

  StateNeed state(const BlockSlice& /*slice*/, TensorType /*kv_type*/) const { return {}; }

  ScratchNeed scratch(const BlockSlice& slice) const {
    ScratchNeed need;
    need.matrix_rows = need.matrix_columns = need.buffers[kGated] = slice.items.size();
    return need;
  }

  StateWork work(const BlockSlice& /*slice*/, const StepSize& /*step*/,
                 TensorType /*kv_type*/) const {
    return {};
  }
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_BLOCKS_FEED_FORWARD_H_
