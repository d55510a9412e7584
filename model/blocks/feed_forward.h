#ifndef PLIMSOLL_MODEL_BLOCKS_FEED_FORWARD_H_
#define PLIMSOLL_MODEL_BLOCKS_FEED_FORWARD_H_

#include <algorithm>
#include <optional>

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
  enum Buffer { kOutputGate, kUp, kGated = 4 };

  int width = 0;  // A multiple of 8.
  Activation activation = Activation::kSilu;
  Projection gate;  // [width, hidden]
  Projection up;    // [width, hidden]
  Projection down;  // [hidden, width]
  // [1, hidden]. Its sigmoid multiplies the result. Only where `down` has no bias.
  std::optional<Tensor> output_gate;

  BlockCut cut() const { return {.item = "column", .count = width, .step = ColumnStepOf(down)}; }

  void ListWeights(const BlockSlice& slice, WeightList& weights) const {
    weights.AddRows(gate, {slice.items});
    weights.AddRows(up, {slice.items});
    weights.AddColumns(down, {slice.items}, slice.leads);
    if (output_gate) weights.AddSensitiveRows(*output_gate, {{0, 1}});
  }

  StateNeed state(const BlockSlice& /*slice*/, TensorType /*kv_type*/) const { return {}; }

  ScratchNeed scratch(const BlockSlice& slice) const {
    ScratchNeed need;
    need.matrix_rows = need.matrix_columns = need.buffers[kGated] = slice.items.size();
    need.buffers[kOutputGate] = output_gate ? 1 : 0;
    need.buffers[kUp] = adapts_inputs() ? slice.items.size() : 0;
    return need;
  }

  StateWork work(const BlockSlice& /*slice*/, const StepSize& /*step*/,
                 TensorType /*kv_type*/) const {
    return {};
  }

  // Then gate and up are multiplied apart, so that the adapter can add to each.
  bool adapts_inputs() const { return gate.weight.adapter || up.weight.adapter; }
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_BLOCKS_FEED_FORWARD_H_
