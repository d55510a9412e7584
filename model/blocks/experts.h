#ifndef PLIMSOLL_MODEL_BLOCKS_EXPERTS_H_
#define PLIMSOLL_MODEL_BLOCKS_EXPERTS_H_

#include <optional>

#include "model/blocks/description.h"
#include "model/blocks/feed_forward.h"

namespace plimsoll {

// A mixture of feed-forwards: each token goes to the `active` experts that the router scores
// highest. Every rank routes alike and holds the same columns of every expert, so all are equally
// busy whichever experts are chosen. Only in a stage too wide for that do ranks hold whole experts.
struct ExpertsSpec {
  int count = 0;             // At most kMaxExperts.
  int active = 0;            // At most kMaxActiveExperts.
  int width = 0;             // Of one expert; a multiple of 8.
  bool renormalises = true;  // Whether the chosen experts' weights are scaled to add up to 1.
  Tensor router;             // [count, hidden]
  Projection gate;           // `count` of [width, hidden]
  Projection up;             // `count` of [width, hidden]
  Projection down;           // `count` of [hidden, width]

  Activation activation = Activation::kSilu;
  Clamping clamping;
  // As in ExpertsArgs (kernels/operations.h).
  std::optional<Tensor> router_gain, router_bias, expert_scales;
  float router_scale = 1;
  RoutingRule routing;
  std::optional<Tensor> choice_bias;

  BlockCut cut() const {
    return {.item = "column", .count = width, .step = ColumnStepOf(down), .experts = count};
  }

  void ListWeights(const BlockSlice& slice, WeightList& weights) const {
    const Range experts = ExpertsOf(slice);
    const StridedRange columns{ColumnsOf(slice)};
    weights.AddRows(gate, columns, experts, active);
    weights.AddRows(up, columns, experts, active);
    weights.AddColumns(down, columns, slice.leads || IsDealt(slice), experts, active);
    weights.Add({.tensor = &router,
                 .form = WeightForm::kRouter,
                 .rows = {{0, router.rows}},
                 .columns = {{0, router.columns}},
                 .is_repeated = true});
    weights.AddFloats(router_gain);
    weights.AddFloats(router_bias);
    weights.AddFloats(expert_scales);
    weights.AddFloats(choice_bias);
  }

  StateNeed state(const BlockSlice& /*slice*/, TensorType /*kv_type*/) const { return {}; }

  ScratchNeed scratch(const BlockSlice& slice) const {
    const int columns = ColumnsOf(slice).size();
    return {.matrix_rows = columns,
            .matrix_columns = columns,
            .experts = count,
            .active_experts = active,
            .expert_width = columns};
  }

  StateWork work(const BlockSlice& /*slice*/, const StepSize& /*step*/,
                 TensorType /*kv_type*/) const {
    return {};
  }

  bool IsDealt(const BlockSlice& slice) const { return cut().DealsExperts(slice.width); }
  Range ExpertsOf(const BlockSlice& slice) const {
    return IsDealt(slice) ? slice.items : Range{0, count};
  }
  Range ColumnsOf(const BlockSlice& slice) const {
    return IsDealt(slice) ? Range{0, width} : slice.items;
  }
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_BLOCKS_EXPERTS_H_
