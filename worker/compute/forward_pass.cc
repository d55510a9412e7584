#include "worker/compute/forward_pass.h"

#include <algorithm>
#include <cmath>
#include <type_traits>
#include <utility>

#include "base/status.h"
#include "worker/compute/operators.h"
#include "worker/compute/stream_operators.h"
#include "worker/offload/offload_runner.h"

namespace plimsoll {

ForwardPass::ForwardPass(const ShardContext& context, Communicator* group,
                         std::vector<Range> stage_vocab, OffloadRunner* offload)
    : context_(context),
      layout_(context.layout),
      arena_(context.arena),
      backend_(context.backend),
      group_(group),
      offload_(offload),
      stage_vocab_(std::move(stage_vocab)),
      residual_(arena_.At<float>(layout_.residual)) {}

absl::Status ForwardPass::Compute(const StepShape& shape) const {
  std::vector<StepLane> lanes = LanesOf(shape);
  RETURN_IF_ERROR(Start(shape.tokens, lanes));
  return RunLayers(shape, lanes);
}

absl::Status ForwardPass::ComputeFromResidual(const StepShape& shape) const {
  std::vector<StepLane> lanes = LanesOf(shape);
  return RunLayers(shape, lanes);
}

absl::Status ForwardPass::RunLayers(const StepShape& shape, std::span<StepLane> lanes) const {
  for (int layer = context_.shard.layers.begin; layer < context_.shard.layers.end; ++layer) {
    backend_.BeginLayer(shape.tokens, context_.model.hidden);
    RETURN_IF_ERROR(RunLayer(layer, lanes));
  }
  for (StepLane& lane : lanes) lane.Settle();
  if (context_.is_last_stage() && context_.model.final_mixer) {
    MixStreams(context_, *context_.model.final_mixer, {0, shape.tokens});
  }
  return context_.is_last_stage() && shape.samples > 0 ? Logits(shape.samples) : absl::OkStatus();
}

absl::Status ForwardPass::Sample(const StepShape& shape, std::span<const HistoryEdit> edits) const {
  if (!context_.sees_samples() || shape.samples == 0) return absl::OkStatus();
  auto* results = arena_.At<SampleResult>(layout_.sample_results);
  if (context_.samples()) {
    SampleWithEdits(backend_, edits,
                    {.logits = arena_.At<float>(layout_.logits),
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

std::vector<StepLane> ForwardPass::LanesOf(const StepShape& shape) const {
  const auto batch = [&](Range tokens, const Run* runs, int num_runs) {
    return Batch{.num_tokens = tokens.size(),
                 .num_runs = num_runs,
                 .runs = runs,
                 .positions = arena_.At<int32_t>(layout_.positions) + tokens.begin,
                 .slots = arena_.At<int32_t>(layout_.slots) + tokens.begin};
  };
  const auto [cut, runs_before, runs_after] = shape.cut;
  if (cut == 0) {
    return {{context_, group_, batch({0, shape.tokens}, arena_.At<Run>(layout_.runs), shape.runs)}};
  }
  const Run* runs = arena_.At<Run>(layout_.half_runs);
  return {{context_, group_, batch({0, cut}, runs, runs_before), 0, 0},
          {context_, group_, batch({cut, shape.tokens}, runs + runs_before, runs_after), cut, 1}};
}

// A piece is no larger than the other all-reduces, for which the links and the arena have room.
template <typename Send>
absl::Status ForwardPass::InPieces(std::span<float> stream, Send transfer) const {
  const int64_t most = int64_t{context_.limits.step_tokens} * context_.model.hidden;
  auto* narrow = arena_.At<uint16_t>(layout_.narrow_sums);
  for (int64_t done = 0; done < std::ssize(stream) && group_ != nullptr; done += most) {
    const auto count = static_cast<int>(std::min(most, std::ssize(stream) - done));
    if (layout_.narrow_sums.bytes == 0) {
      RETURN_IF_ERROR(transfer(&stream[done], count));
      continue;
    }
    backend_.Convert(ConvertArgs::Narrow(1, count, &stream[done], narrow));
    RETURN_IF_ERROR(transfer(narrow, count));
    backend_.Convert(ConvertArgs::Widen(1, count, narrow, &stream[done]));
  }
  return absl::OkStatus();
}

absl::Status ForwardPass::Start(int tokens, std::span<StepLane> lanes) const {
  if (!context_.is_first_stage()) {
    for (const std::span<float> stream : Streams(tokens)) {
      RETURN_IF_ERROR(InPieces(stream, [&](auto* values, int64_t count) {
        return Broadcast(values, count * sizeof(*values));
      }));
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
  for (StepLane& lane : lanes) RETURN_IF_ERROR(lane.Sum(lane.RowsOf(layout_.residual)));
  for (StepLane& lane : lanes) {
    if (!context_.model.final_mixer) break;
    lane.Then([this, span = lane.span()] { SpreadToStreams(context_, span); });
  }
  if (!context_.model.layer_inputs) return absl::OkStatus();
  for (StepLane& lane : lanes) lane.Settle();
  return MakeLayerInputs(tokens);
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
  const int64_t count = int64_t{tokens} * model.layer_input_width();
  RETURN_IF_ERROR(InPieces({inputs, inputs + count}, [&](auto* values, int64_t piece) {
    if constexpr (std::is_same_v<decltype(values), float*>) {
      return group_->AllReduce(values, piece);
    } else {
      return group_->AllReduceBf16(values, piece);
    }
  }));
  backend_.Project({residual_, tokens, arena_.MatrixOf(spec.projection), false, projected});
  // Dividing a norm's input by sqrt(hidden) is the same as multiplying its epsilon by hidden.
  const RmsNorm norm{arena_.FloatsOf(spec.norm),
                     model.norm_epsilon * static_cast<float>(model.hidden)};
  backend_.AddNormed({projected, static_cast<int>(count / spec.width), spec.width, norm, inputs});
  return absl::OkStatus();
}

std::vector<std::span<float>> ForwardPass::Streams(int tokens) const {
  if (context_.model.final_mixer) {
    return {
        {arena_.At<float>(layout_.streams), size_t{1} * tokens * context_.model.stream_width()}};
  }
  std::vector<std::span<float>> streams = {{residual_, size_t{1} * tokens * context_.model.hidden}};
  if (const size_t width = context_.model.layer_input_width(); width > 0) {
    streams.emplace_back(arena_.At<float>(layout_.layer_inputs[0]), tokens * width);
  }
  return streams;
}

absl::Status ForwardPass::RunLayer(int layer, std::span<StepLane> lanes) const {
  const std::vector<BlockSpec>& blocks = context_.model.layers[layer].blocks;
  for (int block = 0; block < std::ssize(blocks);) {
    int end = block + 1;
    while (blocks[block].is_parallel && end < std::ssize(blocks) && blocks[end].is_parallel) ++end;
    if (blocks[block].mixer) {
      for (StepLane& lane : lanes) RETURN_IF_ERROR(RunMixed(layer, {block, end}, lane));
    } else if (std::holds_alternative<NgramSpec>(blocks[block].op)) {
      RETURN_IF_ERROR(RunOnLeader(layer, block, lanes));
    } else if (blocks[block].is_parallel) {
      RETURN_IF_ERROR(RunParallel(layer, {block, end}, lanes));
    } else {
      for (StepLane& lane : lanes) RETURN_IF_ERROR(RunAlone(layer, block, lane));
    }
    block = end;
  }
  const float* scale = arena_.FloatsOf(context_.model.layers[layer].output_scale);
  if (scale == nullptr) return absl::OkStatus();
  const int hidden = context_.model.hidden;
  for (StepLane& lane : lanes) {
    const GateArgs scaling{.num_tokens = lane.tokens(),
                           .width = hidden,
                           .x = lane.RowsOf(layout_.residual),
                           .x_stride = hidden,
                           .gate = scale,
                           .is_one_gate = true,
                           .out = lane.RowsOf(layout_.residual),
                           .out_stride = hidden};
    lane.Then([this, scaling] { backend_.Gate(scaling); });
  }
  return absl::OkStatus();
}

absl::Status ForwardPass::RunAlone(int layer, int block, StepLane& lane) const {
  const std::optional<Tensor>& post_norm = context_.model.layers[layer].blocks[block].post_norm;
  float* residual = lane.RowsOf(layout_.residual);
  if (!post_norm && !lane.narrows()) {
    // Only rank 0 keeps the old residual, so the sum over ranks counts it once and needs no buffer.
    RunPart(layer, block, lane, residual, /*accumulate=*/context_.shard.rank == 0);
    return lane.Sum(residual);
  }
  // A norm needs the result apart from the residual stream, and the stream must not be narrowed.
  float* result = lane.RowsOf(layout_.hidden_buffers[0]);
  RunPart(layer, block, lane, result, /*accumulate=*/false);
  if (!post_norm) return lane.Sum(result, /*add_to=*/residual);
  RETURN_IF_ERROR(lane.Sum(result));
  AddNormed(lane, result, post_norm, residual);
  return absl::OkStatus();
}

absl::Status ForwardPass::RunParallel(int layer, Range blocks, std::span<StepLane> lanes) const {
  const LayerSpec& spec = context_.model.layers[layer];
  const auto& [totals, results] = layout_.hidden_buffers;
  for (StepLane& lane : lanes) {
    lane.Settle();
    // The results that have no norm of their own share one all-reduce.
    bool has_total = false;
    for (int block = blocks.begin; block < blocks.end; ++block) {
      if (spec.blocks[block].post_norm) continue;
      RunPart(layer, block, lane, lane.RowsOf(totals), std::exchange(has_total, true));
    }
    if (has_total) {
      RETURN_IF_ERROR(lane.Sum(lane.RowsOf(totals)));
    } else {
      backend_.Zero(lane.RowsOf(totals), sizeof(float) * lane.tokens() * context_.model.hidden);
    }
  }
  for (int block = blocks.begin; block < blocks.end; ++block) {
    if (!spec.blocks[block].post_norm) continue;
    for (StepLane& lane : lanes) {
      RunPart(layer, block, lane, lane.RowsOf(results), /*accumulate=*/false);
      RETURN_IF_ERROR(lane.Sum(lane.RowsOf(results)));
      AddNormed(lane, lane.RowsOf(results), spec.blocks[block].post_norm, lane.RowsOf(totals));
    }
  }
  for (StepLane& lane : lanes) {
    AddNormed(lane, lane.RowsOf(totals), spec.parallel_norm, lane.RowsOf(layout_.residual));
  }
  return absl::OkStatus();
}

absl::Status ForwardPass::RunMixed(int layer, Range blocks, StepLane& lane) const {
  lane.Settle();
  MixStreams(context_, *context_.model.layers[layer].blocks[blocks.begin].mixer, lane.span());
  float* result = lane.RowsOf(layout_.hidden_buffers[0]);
  for (int block = blocks.begin; block < blocks.end; ++block) {
    RunPart(layer, block, lane, result, /*accumulate=*/block > blocks.begin);
  }
  RETURN_IF_ERROR(lane.Sum(result));
  lane.Then([this, result, span = lane.span()] { InjectIntoStreams(context_, result, span); });
  return absl::OkStatus();
}

absl::Status ForwardPass::RunOnLeader(int layer, int block, std::span<StepLane> lanes) const {
  for (StepLane& lane : lanes) RunPart(layer, block, lane, nullptr, /*accumulate=*/true);
  return InPieces(Streams(lanes.back().span().end).front(), [&](auto* values, int64_t count) {
    return Broadcast(values, count * sizeof(*values));
  });
}

void ForwardPass::RunPart(int layer, int block, StepLane& lane, float* out, bool accumulate) const {
  lane.Settle();
  const BlockSpec& spec = context_.model.layers[layer].blocks[block];
  const BlockLayout& layout = layout_.layers[layer - context_.shard.layers.begin][block];
  if (layout.slice.items.size() == 0) {
    if (!accumulate) backend_.Zero(out, sizeof(float) * lane.tokens() * context_.model.hidden);
    return;
  }
  const BlockCall call{context_,
                       layout,
                       lane.BatchFor(layout.state_kind),
                       NormOf(spec.norm),
                       lane.RowsOf(layout_.residual),
                       out,
                       accumulate,
                       lane.first_token()};
  if (offload_ != nullptr && offload_->Runs(layer, block)) return offload_->Run(layer, call);
  RunOperator(spec.op, call);
}

void ForwardPass::AddNormed(StepLane& lane, const float* x, const std::optional<Tensor>& gain,
                            float* out) const {
  const AddNormedArgs args{x, lane.tokens(), context_.model.hidden, NormOf(gain), out};
  lane.Then([this, args] { backend_.AddNormed(args); });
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
  if (context_.shard.kind == DeviceKind::kCuda && rows > 1) return GatherLogits(rows);

  // Each row goes straight to its place.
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

// In one message from each peer, since NCCL pays for every message. Rank 0 then spreads the rows.
absl::Status ForwardPass::GatherLogits(int rows) const {
  float* logits = arena_.At<float>(layout_.logits);
  const auto bytes_of = [&](Range share) { return int64_t{sizeof(float)} * rows * share.size(); };
  if (context_.shard.rank != 0) {
    const Transfer own{Transfer::kSend, 0, logits, bytes_of(context_.shard.vocab)};
    return group_->Exchange({&own, 1});
  }
  std::vector<Transfer> transfers;
  for (int peer = 1; peer < context_.shard.width; ++peer) {
    float* place = arena_.At<float>(layout_.peer_logits) + int64_t{rows} * stage_vocab_[peer].begin;
    transfers.push_back({Transfer::kReceive, peer, place, bytes_of(stage_vocab_[peer])});
  }
  RETURN_IF_ERROR(group_->Exchange(transfers));
  for (const Transfer& transfer : transfers) {
    const Range share = stage_vocab_[transfer.peer];
    backend_.Convert({.rows = rows,
                      .width = share.size(),
                      .x = transfer.data,
                      .x_stride = share.size(),
                      .out = logits + share.begin,
                      .out_stride = context_.model.vocab});
  }
  return absl::OkStatus();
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
