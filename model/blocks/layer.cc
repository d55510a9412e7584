#include "model/blocks/layer.h"

namespace plimsoll {

BlockCut CutOf(const BlockSpec& block) {
  return std::visit([](const auto& op) { return op.cut(); }, block.op);
}

WeightList WeightsOf(const BlockSpec& block, const BlockSlice& slice) {
  WeightList weights;
  if (slice.items.size() > 0) {
    weights.AddFloats(block.norm);
    std::visit([&](const auto& op) { op.ListWeights(slice, weights); }, block.op);
  }
  weights.AddFloats(block.post_norm);
  if (block.mixer) block.mixer->ListWeights(weights);
  return weights;
}

StateNeed StateOf(const BlockSpec& block, const BlockSlice& slice, TensorType kv_type) {
  if (slice.items.size() == 0) return {};
  return std::visit([&](const auto& op) { return op.state(slice, kv_type); }, block.op);
}

ScratchNeed ScratchOf(const BlockSpec& block, const BlockSlice& slice) {
  ScratchNeed need;
  if (slice.items.size() > 0) {
    need = std::visit([&](const auto& op) { return op.scratch(slice); }, block.op);
  }
  // A norm needs its block's result apart from the stream, and parallel blocks need their sum so.
  need.hidden_buffers = int{block.post_norm.has_value()} + int{block.is_parallel || block.mixer};
  if (block.mixer) need.Cover(block.mixer->scratch());
  return need;
}

StateWork WorkOf(const BlockSpec& block, const BlockSlice& slice, const StepSize& step,
                 TensorType kv_type) {
  if (slice.items.size() == 0) return {};
  return std::visit([&](const auto& op) { return op.work(slice, step, kv_type); }, block.op);
}

WeightList OwnWeightsOf(const LayerSpec& layer) {
  WeightList weights;
  weights.AddFloats(layer.parallel_norm);
  weights.AddFloats(layer.output_scale);
  return weights;
}

int SumsOf(const LayerSpec& layer) {
  int sums = 0;
  bool has_joint_sum = false;
  for (const BlockSpec& block : layer.blocks) {
    const bool is_joint = block.is_parallel && !block.post_norm;
    has_joint_sum |= is_joint;
    sums += is_joint ? 0 : 1;
  }
  return sums + (has_joint_sum ? 1 : 0);
}

}  // namespace plimsoll
