#include "shard/drafter_layout.h"

#include <algorithm>

namespace plimsoll {

DrafterCarver::DrafterCarver(const ModelSpec& model, const Role& role, const Limits& limits,
                             Carver& carver)
    : model_(model), own_(model.drafter->model), role_(role), limits_(limits), carver_(carver) {}

void DrafterCarver::CarveWeights() {
  if (const std::optional<PredictionInput>& input = model_.drafter->input) {
    CarvePredictionEnds(*input);
  } else {
    const Role alone{.kind = role_.kind, .first_stage = true, .last_stage = true, .leads = true};
    CarveOuterWeights(own_, alone, {0, own_.vocab}, carver_, &rope_frequencies_);
  }
  for (const LayerSpec& layer : own_.layers) {
    for (const BlockSpec& block : layer.blocks) carver_.Weights(WeightsOf(block, WholeOf(block)));
    carver_.Weights(OwnWeightsOf(layer));
  }
}

// A prediction layer has its own copy of the model's embedding or head only if the rank does not
// hold all of that already.
void DrafterCarver::CarvePredictionEnds(const PredictionInput& input) {
  const StridedRange hidden{{0, own_.hidden}};
  const StridedRange vocab{{0, own_.vocab}};
  if (role_.width > 1)
    carver_.Weight({&own_.head_or_embedding(), WeightForm::kMatrix, vocab, hidden});
  if (own_.head && (role_.width > 1 || !role_.first_stage)) {
    carver_.Weight({&own_.embedding, WeightForm::kTable, vocab, hidden});
  }
  for (const Tensor* gain : {&own_.final_norm, &input.embedding_norm, &input.hidden_norm}) {
    carver_.Weight({gain, WeightForm::kFloats, {{0, 1}}, hidden});
  }
  carver_.Weight({&input.embedding_half, WeightForm::kMatrix, hidden, hidden});
  carver_.Weight(
      {&input.hidden_half, WeightForm::kMatrix, hidden, {{own_.hidden, 2 * own_.hidden}}});
  for (const RopeSpec& rope : own_.ropes)
    rope_frequencies_.push_back(carver_.Array<float>(rope.dims() / 2));
}

// All its keys and values follow the model's paged pool, even those of windowed layers. So they are
// cached, shared and freed with the model's, and the scheduler need not know of them.
void DrafterCarver::CarveState() {
  for (const LayerSpec& layer : own_.layers) {
    std::vector<BlockLayout>& blocks = layers_.emplace_back();
    for (const BlockSpec& block : layer.blocks) {
      StateNeed need = StateOf(block, WholeOf(block), limits_.kv_type);
      need.kind = StateKind::kPaged;
      const Region state = need.owner ? layers_[*need.owner][blocks.size()].state
                                      : carver_.Bytes(StateBytes(need, limits_));
      blocks.push_back({WholeOf(block), need.kind, state});
    }
  }
}

void DrafterCarver::CarveOwnScratch() {
  for (Region& region : layer_inputs_) {
    region = carver_.Array<float>(limits_.step_tokens, own_.layer_input_width());
  }
}

ShardLayout DrafterCarver::Within(const ShardLayout& host) const {
  ShardLayout layout{.weights = host.weights,
                     .rope_frequencies = rope_frequencies_,
                     .layers = layers_,
                     .tables = host.tables,
                     .layer_inputs = layer_inputs_,
                     .hidden_buffers = host.hidden_buffers,
                     .buffers = host.buffers};
  // It is alone, and so has none of the regions through which the host works with other ranks.
  using Layout = ShardLayout;
  for (Region Layout::*region :
       {&Layout::tokens, &Layout::positions, &Layout::slots, &Layout::runs, &Layout::sampled_rows,
        &Layout::sample_settings, &Layout::logit_biases, &Layout::sample_results, &Layout::logits,
        &Layout::residual}) {
    layout.*region = host.*region;
  }
  if (!model_.drafter->input) return layout;
  const auto share = [&](const Tensor& own, const Tensor& models) {
    if (std::ranges::count(host.weights, &own, &WeightSlice::tensor) > 0) return;
    layout.weights.push_back(*std::ranges::find(host.weights, &models, &WeightSlice::tensor));
    layout.weights.back().tensor = &own;
  };
  share(own_.embedding, model_.embedding);
  if (own_.head) share(*own_.head, *model_.head);
  return layout;
}

int64_t DrafterBytes(const ModelSpec& model, const Role& role, const Limits& limits) {
  Carver carver(role.kind);
  DrafterCarver drafter(model, role, limits, carver);
  drafter.CarveWeights();
  drafter.CarveState();
  drafter.CarveOwnScratch();
  return carver.used_bytes();
}

ScratchNeed DrafterScratch(const DrafterSpec& drafter) {
  // A prediction layer's two inputs wait in hidden buffers.
  ScratchNeed need{.hidden_buffers = drafter.input ? 2 : 0,
                   .matrix_rows = drafter.model.layer_input_width()};
  for (const LayerSpec& layer : drafter.model.layers) {
    for (const BlockSpec& block : layer.blocks) need.Cover(ScratchOf(block, WholeOf(block)));
  }
  return need;
}

}  // namespace plimsoll
