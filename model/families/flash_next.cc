// Qwen3.8-Flash-Next: Qwen3.5's layers with several residual streams, sparse attention, and
// embeddings of n-grams.

#include <algorithm>

#include "base/status.h"
#include "kernels/shapes.h"
#include "model/families/config_rules.h"
#include "model/families/ngrams.h"
#include "model/families/qwen35.h"
#include "model/weights/tensor_origin.h"

namespace plimsoll {
namespace {

constexpr int kStreamKernels = 13;  // In a decode step: two mixers, and a share of an index.

// What both formats have in common. `tokens` is the budget of sparse attention.
void FinishFlashNext(ConfigReader& settings, int tokens, ModelConfig& model_config) {
  SparseAttentionSpec& sparse = model_config.sparse;
  sparse.budget = tokens / sparse.group;
  if (kPageTokens % sparse.group != 0 || tokens % sparse.group != 0 ||
      sparse.budget > kMaxChosenGroups || sparse.index_dim % 8 != 0) {
    settings.Fail(Unsupported(
        "sparse attention to {} tokens in groups of {}, with index heads of {}, is not supported; "
        "it "
        "takes at most {} whole groups, of a size that divides {}, and heads of a multiple of 8",
        tokens, sparse.group, sparse.index_dim, kMaxChosenGroups, kPageTokens));
  }
  if (const int dim = model_config.layers.front().head_dim; 2 * dim > kMaxRowWidth) {
    settings.Fail(Unsupported("head size {} is not supported in sparse attention; the limit is {}",
                              dim, kMaxRowWidth / 2));
  }
  if (model_config.mixer_rank % 8 != 0) {
    settings.Fail(
        Unsupported("streams mixed at a rank of {} are not supported; it must be a multiple of 8",
                    model_config.mixer_rank));
  }
  model_config.spec.layer_kernels += kStreamKernels;
  // Its prediction layer has streams of its own, which no drafter has.
  model_config.may_have_prediction_layer = false;
}

void ReadFlashNextJson(ConfigReader& settings, ModelConfig& model_config) {
  kQwen35Code.read_json(settings, model_config);
  model_config.streams = settings.Count("hc_count", kMaxStreams, 4);
  model_config.mixer_rank = settings.Count("hc_lowrank", kMaxWidth, 320);
  model_config.sparse = {.index_heads = settings.Count("indexer_n_heads", kMaxIndexHeads),
                         .index_dim = settings.Count("indexer_head_dim", kMaxIndexDim),
                         .group = settings.Count("indexer_compress_ratio", kPageTokens)};
  ReadNgramsJson(settings, model_config);
  FinishFlashNext(settings, settings.Count("indexer_budget", kMaxContext), model_config);
}

void ReadFlashNextGguf(ConfigReader& settings, ModelConfig& model_config) {
  kQwen35Code.read_gguf(settings, model_config);
  model_config.delta_net.has_sigmoid_gate = true;
  model_config.streams = settings.Count("hyper_connection.count", kMaxStreams);
  model_config.mixer_rank = settings.Count("hyper_connection.low_rank", kMaxWidth);
  // There is one for each layer, and it is 0 in those that are recurrent.
  std::vector<int64_t> ratios = settings.Integers("attention.compress_ratios");
  std::erase(ratios, 0);
  if (ratios.empty() || ratios.front() < 1 || ratios.front() > kPageTokens ||
      std::ranges::count(ratios, ratios.front()) != std::ssize(ratios)) {
    return settings.Fail(Unsupported(
        "attention.compress_ratios must give all attention layers one ratio, from 1 to {}",
        kPageTokens));
  }
  model_config.sparse = {
      .index_heads = settings.Count("attention.indexer.head_count", kMaxIndexHeads),
      .index_dim = settings.Count("attention.indexer.key_length", kMaxIndexDim),
      .group = static_cast<int>(ratios.front())};
  ReadNgramsGguf(settings, model_config);
  FinishFlashNext(settings, settings.Count("attention.indexer.top_k", kMaxContext), model_config);
}

// `stem` starts the names of its tensors.
StreamMixer BindStreamMixer(Binder& binder, std::string_view stem, bool injects) {
  const auto role = [&](std::string_view in_gguf, std::string_view in_safetensors) {
    return fmt::format("{}{}", stem, binder.Named(in_gguf, in_safetensors));
  };
  const int streams = binder.config().streams, rank = binder.config().mixer_rank;
  const int wide = streams * binder.spec().hidden;
  StreamMixer mixer{.streams = streams, .norm = binder.Norm(role("norm", "hc_norm"), wide)};
  mixer.up.weight = binder.Take(role("up", "input_mix_weight_up"), wide, rank);
  if (const std::string both = role("down_inject", "down_inject"); injects && binder.Has(both)) {
    const Tensor whole = binder.Take(both, rank + streams, wide);
    mixer.down.weight = RowsOf(whole, {0, rank});
    mixer.inject = RowsOf(whole, {rank, rank + streams});
    return mixer;
  }
  mixer.down.weight = binder.Take(role("down", "input_mix_weight_down"), rank, wide);
  if (injects) mixer.inject = binder.Take(role("inject", "block_inject_weight"), streams, wide);
  return mixer;
}

SparseAttentionSpec BindSparseAttention(Binder& binder, const LayerConfig& shape) {
  SparseAttentionSpec op = binder.config().sparse;
  op.attention = BindGatedAttention(binder, shape);
  const int hidden = binder.spec().hidden, queries = op.index_heads * op.index_dim;
  if (binder.config().is_gguf()) {
    op.index_query.weight = binder.Take("indexer.q_proj", queries, hidden);
    op.index_key.weight = binder.Take("indexer.k_proj", op.index_dim, hidden);
  } else {
    const Tensor both =
        binder.Take("self_attn.indexer.index_qk_proj", queries + op.index_dim, hidden);
    op.index_query.weight = RowsOf(both, {0, queries});
    op.index_key.weight = RowsOf(both, {queries, queries + op.index_dim});
  }
  op.index_query_norm =
      binder.Norm(binder.Named("indexer.q_norm", "self_attn.indexer.q_layernorm"), op.index_dim);
  op.index_key_norm =
      binder.Norm(binder.Named("indexer.k_norm", "self_attn.indexer.k_layernorm"), op.index_dim);
  if (const int turning = binder.spec().ropes.front().dims(); turning > op.index_dim) {
    binder.table().Fail(InvalidArgument("RoPE turns {} values, and an index head has only {}",
                                        turning, op.index_dim));
  }
  return op;
}

void BindFlashNextLayers(Binder& binder) {
  binder.spec().final_mixer =
      BindStreamMixer(binder, binder.Named("output_hc_", "model.hyper_connection_mixer."), false);
  binder.BindLayers([&](const LayerConfig& shape) {
    LayerSpec layer;
    if (std::ssize(binder.spec().layers) == binder.config().ngram_layer) {
      layer.blocks.push_back({.op = BindNgrams(binder)});
    }
    layer.blocks.push_back({.op = shape.is_recurrent ? Operator(BindDeltaNet(binder))
                                                     : BindSparseAttention(binder, shape),
                            .mixer = BindStreamMixer(
                                binder, binder.Named("hc_attn_", "attn_hyper_connection."), true)});
    StreamMixer mixer =
        BindStreamMixer(binder, binder.Named("hc_ffn_", "mlp_hyper_connection."), true);
    if (shape.expert_width == 0) {
      layer.blocks.push_back({.op = binder.BindFeedForward(shape), .mixer = std::move(mixer)});
      return layer;
    }
    layer.blocks.push_back(
        {.op = binder.BindExperts(shape), .is_parallel = true, .mixer = std::move(mixer)});
    layer.blocks.push_back({.op = BindSharedExpert(binder), .is_parallel = true});
    return layer;
  });
}

}  // namespace

const FamilyCode kFlashNextCode = {ReadFlashNextJson, ReadFlashNextGguf, BindFlashNextLayers};

}  // namespace plimsoll
