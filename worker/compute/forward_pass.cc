#include "worker/compute/forward_pass.h"

#include <cmath>
#include <utility>

#include "base/status.h"

namespace plimsoll {

ForwardPass::ForwardPass(const ShardContext& context, Communicator* group,
                         std::vector<Range> stage_vocab)
    : context_(context),
      layout_(context.layout),
      arena_(context.arena),
      backend_(context.backend),
      group_(group),
      stage_vocab_(std::move(stage_vocab)),
      residual_(arena_.At<float>(layout_.residual)) {}

absl::Status ForwardPass::Compute(const StepShape& shape) const {
  const Batch batch{.num_tokens = shape.tokens,
                    .num_runs = shape.runs,
                    .runs = arena_.At<Run>(layout_.runs),
                    .positions = arena_.At<int32_t>(layout_.positions),
                    .slots = arena_.At<int32_t>(layout_.slots),
                    .page_table = arena_.At<int32_t>(layout_.page_table),
                    .pages_per_slot = context_.limits.pages_per_slot()};
  RETURN_IF_ERROR(Start(shape.tokens));
  for (int i = 0; i < context_.shard.layers.size(); ++i) {
    const LayerSpec& spec = context_.model.layers[context_.shard.layers.begin + i];
    RETURN_IF_ERROR(Attention(spec, layout_.layers[i], batch));
    RETURN_IF_ERROR(FeedForward(spec, layout_.layers[i], shape.tokens));
  }
  return context_.is_last_stage() && shape.samples > 0 ? Logits(shape.samples) : absl::OkStatus();
}

absl::Status ForwardPass::Sample(const StepShape& shape) const {
  if (!context_.sees_samples() || shape.samples == 0) return absl::OkStatus();
  auto* results = arena_.At<SampleResult>(layout_.sample_results);
  if (context_.samples()) {
    backend_.Sample({.logits = arena_.At<float>(layout_.logits),
                     .num_rows = shape.samples,
                     .vocab = context_.model.vocab,
                     .settings = arena_.At<SampleSettings>(layout_.sample_settings),
                     .biases = arena_.At<LogitBias>(layout_.logit_biases),
                     .history = arena_.At<uint16_t>(layout_.history),
                     .results = results});
  }
  if (!context_.is_first_stage()) return absl::OkStatus();
  return Broadcast(results, shape.samples * sizeof(SampleResult));
}

absl::Status ForwardPass::Start(int tokens) const {
  if (!context_.is_first_stage()) {
    return Broadcast(residual_, sizeof(float) * tokens * context_.model.hidden);
  }
  // One rank has each token's row, and the others give zeros.
  backend_.Embed({.table = arena_.MatrixOf(*layout_.embedding),
                  .first_token = layout_.embedding->rows.begin,
                  .scale = context_.model.embedding_scale,
                  .tokens = arena_.At<int32_t>(layout_.tokens),
                  .num_tokens = tokens,
                  .out = residual_});
  return Sum(residual_, tokens);
}

absl::Status ForwardPass::Attention(const LayerSpec& spec, const LayerLayout& layer,
                                    Batch batch) const {
  const RopeSpec& rope = context_.model.ropes[spec.rope];
  if (spec.window > 0) batch.page_table = arena_.At<int32_t>(layout_.window_page_table);
  const KvCache cache{.pages = arena_.At<std::byte>(layer.kv_pages),
                      .type = context_.limits.kv_type,
                      .kv_heads = layer.kv_heads.size(),
                      .head_dim = spec.head_dim};
  float* queries = arena_.At<float>(layout_.queries);
  backend_.Qkv({.batch = batch,
                .x = residual_,
                .norm = NormOf(layer.attention_norm),
                .query = arena_.MatrixOf(layer.query),
                .key = arena_.MatrixOf(layer.key),
                .value = arena_.MatrixOf(layer.value),
                .query_gain = arena_.VectorOf(layer.query_norm),
                .key_gain = arena_.VectorOf(layer.key_norm),
                .rope_pairs = rope.pairs,
                .rope_dims = rope.dims(),
                .rope_frequencies = arena_.At<float>(layout_.rope_frequencies[spec.rope]),
                .rope_magnitude = rope.RatesFor(context_.limits.context).magnitude,
                .cache = cache,
                .queries = queries,
                .keys = arena_.At<float>(layout_.keys),
                .values = arena_.At<float>(layout_.values)});

  // Where a block of the output projection is shared with another rank, its heads count as zero.
  float* attended = arena_.At<float>(layout_.attended);
  const Range columns = layer.output.columns;
  if (columns != layer.query.rows) {
    backend_.Zero(attended, sizeof(float) * batch.num_tokens * columns.size());
  }
  const int group_size = spec.heads / spec.kv_heads;
  backend_.Attend(
      {.batch = batch,
       .queries = queries,
       .heads = layer.heads.size(),
       .group_size = group_size,
       .group_offset = layer.heads.begin % group_size,
       .scale = spec.query_scale.value_or(1 / std::sqrt(static_cast<float>(spec.head_dim))),
       .window = spec.window,
       .cache = cache,
       .out = attended + (layer.query.rows.begin - columns.begin),
       .out_stride = columns.size()});
  return AddToResidual(layer.output, layer.post_attention_norm, attended, batch.num_tokens);
}

absl::Status ForwardPass::FeedForward(const LayerSpec& spec, const LayerLayout& layer,
                                      int tokens) const {
  if (spec.experts) {
    // Every rank routes alike, from the same bits, and holds the same columns of every expert.
    backend_.Experts({.x = residual_,
                      .num_tokens = tokens,
                      .norm = NormOf(layer.ffn_norm),
                      .router = arena_.VectorOf(layer.router),
                      .experts = spec.experts->router.rows,
                      .active = spec.experts->active,
                      .renormalises = spec.experts->renormalises,
                      .gate = arena_.StackOf(layer.gate),
                      .up = arena_.StackOf(layer.up),
                      .down = arena_.StackOf(layer.down),
                      .accumulate = keeps_residual()});
    return Sum(residual_, tokens);
  }
  float* gated = arena_.At<float>(layout_.gated);
  backend_.GateUp({.x = residual_,
                   .num_tokens = tokens,
                   .norm = NormOf(layer.ffn_norm),
                   .gate = arena_.MatrixOf(layer.gate),
                   .up = arena_.MatrixOf(layer.up),
                   .activation = spec.activation,
                   .out = gated});
  return AddToResidual(layer.down, layer.post_ffn_norm, gated, tokens);
}

absl::Status ForwardPass::AddToResidual(const MatrixSlice& weight,
                                        const std::optional<VectorSlice>& post_norm, const float* x,
                                        int tokens) const {
  // A norm needs the whole sum, apart from the residual stream.
  float* out = post_norm ? arena_.At<float>(layout_.branch) : residual_;
  backend_.Project({.x = x,
                    .num_tokens = tokens,
                    .weight = arena_.MatrixOf(weight),
                    .accumulate = !post_norm && keeps_residual(),
                    .out = out});
  RETURN_IF_ERROR(Sum(out, tokens));
  if (post_norm) {
    backend_.AddNormed({.x = out,
                        .num_tokens = tokens,
                        .hidden = context_.model.hidden,
                        .norm = NormOf(*post_norm),
                        .out = residual_});
  }
  return absl::OkStatus();
}

absl::Status ForwardPass::Sum(float* x, int tokens) const {
  if (group_ == nullptr) return absl::OkStatus();
  return group_->AllReduce(x, int64_t{tokens} * context_.model.hidden);
}

absl::Status ForwardPass::Logits(int rows) const {
  float* logits = arena_.At<float>(layout_.logits);
  const int rank = context_.shard.rank;
  const int64_t stride = rank == 0 ? context_.model.vocab : context_.shard.vocab.size();
  backend_.Logits({.x = residual_,
                   .rows = arena_.At<int32_t>(layout_.sampled_rows),
                   .num_rows = rows,
                   .norm = NormOf(*layout_.final_norm),
                   .head = arena_.MatrixOf(*layout_.head),
                   .out = logits,
                   .out_stride = static_cast<int>(stride)});
  if (group_ == nullptr) return absl::OkStatus();

  std::vector<Transfer> transfers;
  for (int peer = 1; peer < context_.shard.width; ++peer) {
    const int64_t bytes = sizeof(float) * stage_vocab_[peer].size();
    for (int row = 0; row < rows; ++row) {
      float* start = logits + row * stride;
      if (rank == peer) transfers.push_back({Transfer::kSend, 0, start, bytes});
      if (rank == 0)
        transfers.push_back({Transfer::kReceive, peer, start + stage_vocab_[peer].begin, bytes});
    }
  }
  return group_->Exchange(transfers);
}

// From rank 0 to the rest of the stage.
absl::Status ForwardPass::Broadcast(void* data, int64_t bytes) const {
  if (group_ == nullptr) return absl::OkStatus();
  std::vector<Transfer> transfers;
  for (int peer = 1; peer < context_.shard.width; ++peer) {
    if (context_.shard.rank == peer) transfers.push_back({Transfer::kReceive, 0, data, bytes});
    if (context_.shard.rank == 0) transfers.push_back({Transfer::kSend, peer, data, bytes});
  }
  return group_->Exchange(transfers);
}

RmsNorm ForwardPass::NormOf(const VectorSlice& gain) const {
  return {.gain = arena_.At<float>(gain.region), .epsilon = context_.model.norm_epsilon};
}

}  // namespace plimsoll
