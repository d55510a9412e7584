#ifndef PLIMSOLL_MODEL_BLOCKS_LAYER_INPUT_H_
#define PLIMSOLL_MODEL_BLOCKS_LAYER_INPUT_H_

#include "model/blocks/description.h"
#include "model/blocks/feed_forward.h"

namespace plimsoll {

// down (activation(gate x) * e), where e is the layer's own part of a token's second embedding: see
// LayerInputs in model/spec.h. A rank holds a run of its columns.
struct LayerInputSpec {
  enum Buffer { kGated };

  int width = 0;
  int offset = 0;  // Of the layer's part, among all the layers'.
  Activation activation = Activation::kGeluTanh;
  Projection gate;  // [width, hidden]
  Projection down;  // [hidden, width]

  BlockCut cut() const { return {.item = "column", .count = width, .step = ColumnStepOf(down)}; }

  void ListWeights(const BlockSlice& slice, WeightList& weights) const {
    weights.AddRows(gate, {slice.items});
    weights.AddColumns(down, {slice.items}, slice.leads);
  }

  StateNeed state(const BlockSlice& /*slice*/, TensorType /*kv_type*/) const { return {}; }

  ScratchNeed scratch(const BlockSlice& slice) const {
    const int columns = slice.items.size();
    return {.buffers = {columns}, .matrix_rows = columns, .matrix_columns = columns};
  }

  StateWork work(const BlockSlice& /*slice*/, const StepSize& /*step*/,
                 TensorType /*kv_type*/) const {
    return {};
  }
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_BLOCKS_LAYER_INPUT_H_
