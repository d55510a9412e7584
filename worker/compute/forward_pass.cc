#include "worker/compute/forward_pass.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/status.h"
#include "shard/pool_sizes.h"
#include "worker/compute/operators.h"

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
                    .slots = arena_.At<int32_t>(layout_.slots)};
  RETURN_IF_ERROR(Start(shape.tokens));
  for (int layer = context_.shard.layers.begin; layer < context_.shard.layers.end; ++layer) {
    RETURN_IF_ERROR(RunLayer(layer, batch));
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
                     .results = results,
                     .masks = arena_.At<uint32_t>(layout_.token_masks)});
  }
  if (!context_.is_first_stage()) return absl::OkStatus();
  return Broadcast(results, shape.samples * sizeof(SampleResult));
}

absl::Status ForwardPass::Start(int tokens) const {
  if (!context_.is_first_stage()) {
    for (const std::span<float> stream : Streams(tokens)) {
      RETURN_IF_ERROR(Broadcast(stream.data(), static_cast<int64_t>(stream.size_bytes())));
    }
    return absl::OkStatus();
  }
  // One rank has each token's row, and the others give zeros.
  backend_.Embed({.table = arena_.MatrixOf(context_.model.embedding),
                  .first_token = context_.shard.vocab.begin,
                  .scale = context_.model.embedding_scale,
                  .tokens = arena_.At<int32_t>(layout_.tokens),
                  .num_tokens = tokens,
                  .out = residual_});
  RETURN_IF_ERROR(Sum(residual_, tokens));
  return context_.model.layer_inputs ? MakeLayerInputs(tokens) : absl::OkStatus();
}

// All of LayerInputs' formula but the final factor, which each layer applies.
absl::Status ForwardPass::MakeLayerInputs(int tokens) const {
  const ModelSpec& model = context_.model;
  const LayerInputs& spec = *model.layer_inputs;
  float* inputs = arena_.At<float>(layout_.layer_inputs[0]);
  float* projected = arena_.At<float>(layout_.layer_inputs[1]);
  backend_.Embed({.table = arena_.MatrixOf(spec.table),
                  .first_token = context_.shard.vocab.begin,
                  .scale = std::sqrt(static_cast<float>(spec.width)),
                  .tokens = arena_.At<int32_t>(layout_.tokens),
                  .num_tokens = tokens,
                  .out = inputs});
  // In pieces no larger than the other all-reduces, for which the links have room.
  const int64_t count = int64_t{tokens} * model.layer_input_width();
  const int64_t piece = int64_t{context_.limits.step_tokens} * model.hidden;
  for (int64_t done = 0; done < count && group_ != nullptr; done += piece) {
    RETURN_IF_ERROR(group_->AllReduce(inputs + done, std::min(piece, count - done)));
  }
  backend_.Project({residual_, tokens, arena_.MatrixOf(spec.projection), false, projected});
  // Dividing a norm's input by sqrt(hidden) is the same as multiplying its epsilon by hidden.
  const RmsNorm norm{arena_.FloatsOf(spec.norm),
                     model.norm_epsilon * static_cast<float>(model.hidden)};
  backend_.AddNormed({projected, static_cast<int>(count / spec.width), spec.width, norm, inputs});
  return absl::OkStatus();
}

std::vector<std::span<float>> ForwardPass::Streams(int tokens) const {
  std::vector<std::span<float>> streams = {{residual_, size_t{1} * tokens * context_.model.hidden}};
  if (const size_t width = context_.model.layer_input_width(); width > 0) {
    streams.emplace_back(arena_.At<float>(layout_.layer_inputs[0]), tokens * width);
  }
  return streams;
}

absl::Status ForwardPass::RunLayer(int layer, const Batch& batch) const {
  backend_.BeginLayer(batch.num_tokens, context_.model.hidden);
  const std::vector<BlockSpec>& blocks = context_.model.layers[layer].blocks;
  for (int block = 0; block < std::ssize(blocks);) {
    int end = block + 1;
    if (blocks[block].is_parallel) {
      while (end < std::ssize(blocks) && blocks[end].is_parallel) ++end;
      RETURN_IF_ERROR(RunParallel(layer, {block, end}, batch));
    } else {
      RETURN_IF_ERROR(RunAlone(layer, block, batch));
    }
    block = end;
  }
  if (const float* scale = arena_.FloatsOf(context_.model.layers[layer].output_scale)) {
    const int hidden = context_.model.hidden;
    backend_.Gate({.num_tokens = batch.num_tokens,
                   .width = hidden,
                   .x = residual_,
                   .x_stride = hidden,
                   .gate = scale,
                   .is_one_gate = true,
                   .out = residual_,
                   .out_stride = hidden});
  }
  return absl::OkStatus();
}

absl::Status ForwardPass::RunAlone(int layer, int block, const Batch& batch) const {
  const std::optional<Tensor>& post_norm = context_.model.layers[layer].blocks[block].post_norm;
  if (!post_norm) {
    RunPart(layer, block, batch, residual_, keeps_residual());
    return Sum(residual_, batch.num_tokens);
  }
  // A norm needs the whole result, apart from the residual stream.
  float* result = arena_.At<float>(layout_.hidden_buffers[0]);
  RunPart(layer, block, batch, result, /*accumulate=*/false);
  return SumInto(result, post_norm, batch.num_tokens, residual_);
}

absl::Status ForwardPass::RunParallel(int layer, Range blocks, const Batch& batch) const {
  const LayerSpec& spec = context_.model.layers[layer];
  const int tokens = batch.num_tokens;
  float* total = arena_.At<float>(layout_.hidden_buffers[0]);
  // The results that have no norm of their own share one all-reduce.
  bool has_total = false;
  for (int block = blocks.begin; block < blocks.end; ++block) {
    if (spec.blocks[block].post_norm) continue;
    RunPart(layer, block, batch, total, std::exchange(has_total, true));
  }
  if (has_total) {
    RETURN_IF_ERROR(Sum(total, tokens));
  } else {
    backend_.Zero(total, sizeof(float) * tokens * context_.model.hidden);
  }
  for (int block = blocks.begin; block < blocks.end; ++block) {
    if (!spec.blocks[block].post_norm) continue;
    float* result = arena_.At<float>(layout_.hidden_buffers[1]);
    RunPart(layer, block, batch, result, /*accumulate=*/false);
    RETURN_IF_ERROR(SumInto(result, spec.blocks[block].post_norm, tokens, total));
  }
  backend_.AddNormed({total, tokens, context_.model.hidden, NormOf(spec.parallel_norm), residual_});
  return absl::OkStatus();
}

void ForwardPass::RunPart(int layer, int block, Batch batch, float* out, bool accumulate) const {
  const BlockSpec& spec = context_.model.layers[layer].blocks[block];
  const BlockLayout& layout = layout_.layers[layer - context_.shard.layers.begin][block];
  if (layout.slice.items.size() == 0) {
    if (!accumulate) backend_.Zero(out, sizeof(float) * batch.num_tokens * context_.model.hidden);
    return;
  }
  batch.page_table = arena_.At<int32_t>(layout_.tables[layout.state_kind]);
  batch.pages_per_slot = RulesOf(layout.state_kind, context_.limits).table_columns;
  RunOperator(spec.op, {context_, layout, batch, NormOf(spec.norm), residual_, out, accumulate});
}

absl::Status ForwardPass::SumInto(float* x, const std::optional<Tensor>& gain, int tokens,
                                  float* out) const {
  RETURN_IF_ERROR(Sum(x, tokens));
  backend_.AddNormed({x, tokens, context_.model.hidden, NormOf(gain), out});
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
  backend_.Logits(
      {.x = residual_,
       .rows = arena_.At<int32_t>(layout_.sampled_rows),
       .num_rows = rows,
       .norm = {arena_.FloatsOf(context_.model.final_norm), context_.model.norm_epsilon},
       .head = arena_.MatrixOf(context_.model.head_or_embedding()),
       .out = logits,
       .out_stride = static_cast<int>(stride),
       .soft_cap = context_.model.logit_cap});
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

RmsNorm ForwardPass::NormOf(const std::optional<Tensor>& gain) const {
  return {.gain = arena_.FloatsOf(gain), .epsilon = context_.model.norm_epsilon};
}

}  // namespace plimsoll
