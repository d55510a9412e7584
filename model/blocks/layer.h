// A layer is a list of blocks. docs/internals/extending.md says how to add a kind of block.
#ifndef PLIMSOLL_MODEL_BLOCKS_LAYER_H_
#define PLIMSOLL_MODEL_BLOCKS_LAYER_H_

#include <optional>
#include <variant>
#include <vector>

#include "model/blocks/attention.h"
#include "model/blocks/delta_net.h"
#include "model/blocks/description.h"
#include "model/blocks/experts.h"
#include "model/blocks/feed_forward.h"
#include "model/blocks/latent_attention.h"
#include "model/blocks/layer_input.h"
#include "model/blocks/sparse_attention.h"
#include "model/blocks/streams.h"

namespace plimsoll {

using Operator = std::variant<AttentionSpec, DeltaNetSpec, FeedForwardSpec, ExpertsSpec,
                              LayerInputSpec, LatentAttentionSpec, SparseAttentionSpec, NgramSpec>;

// Adds post_norm(op(norm(x))) to the residual stream x. Each rank of a stage computes a part of
// the operator's result, and an all-reduce adds them up.
struct BlockSpec {
  std::optional<Tensor> norm;  // [hidden]
  Operator op;
  std::optional<Tensor> post_norm;  // [hidden]
  // Neighbours that are parallel all read the stream as it was before the first of them.
  bool is_parallel = false;
  // In a model with several streams, it takes the place of the norm and of the addition. Of
  // parallel blocks the first has one for them all.
  std::optional<StreamMixer> mixer;
};

// Layers may differ from each other in every way.
struct LayerSpec {
  std::vector<BlockSpec> blocks;
  // [hidden]. Of the sum of its parallel blocks' results, before that joins the residual stream.
  std::optional<Tensor> parallel_norm;
  std::optional<Tensor> output_scale;  // [1], which multiplies the stream after the last block.

  // Its first operator of this kind; null if it has none.
  template <typename Kind>
  const Kind* Find() const {
    for (const BlockSpec& block : blocks) {
      if (const Kind* op = std::get_if<Kind>(&block.op)) return op;
    }
    return nullptr;
  }
};

// What model/blocks/description.h lists, for a block of any kind. The slice may be empty.
BlockCut CutOf(const BlockSpec& block);
WeightList WeightsOf(const BlockSpec& block, const BlockSlice& slice);
StateNeed StateOf(const BlockSpec& block, const BlockSlice& slice, TensorType kv_type);
ScratchNeed ScratchOf(const BlockSpec& block, const BlockSlice& slice);
StateWork WorkOf(const BlockSpec& block, const BlockSlice& slice, const StepSize& step,
                 TensorType kv_type);

// The slice of a block that is not split.
inline BlockSlice WholeOf(const BlockSpec& block) { return {{0, CutOf(block).count}}; }

// What every rank holds of a layer, besides its slices of the blocks.
WeightList OwnWeightsOf(const LayerSpec& layer);

// How many all-reduces the layer takes in a stage of several ranks.
int SumsOf(const LayerSpec& layer);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_BLOCKS_LAYER_H_
