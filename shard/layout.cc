#include "shard/layout.h"

#include <algorithm>
#include <optional>

#include "kernels/footprint.h"
#include "shard/carver.h"
#include "shard/drafter_layout.h"
#include "shard/layout_parts.h"
#include "shard/offload_layout.h"
#include "shard/pool_sizes.h"

namespace plimsoll {
namespace {

void CarveTables(const Limits& limits, Carver& carver, PerState<Region>& tables) {
  for (const StateKind kind : kEveryStateKind) {
    if (limits.pools[kind].entries == 0) continue;
    tables[kind] = carver.Array<int32_t>(limits.slots, RulesOf(kind, limits).table_columns);
  }
}

void CarveScratch(const ModelSpec& model, const Role& role, const ScratchNeed& need, int vocab_rows,
                  const Limits& limits, Carver& carver, ShardLayout& out) {
  const int tokens = limits.step_tokens;
  const int last_rows = role.last_stage ? limits.sampled_rows : 0;
  const bool samples = role.last_stage && role.leads;
  const int sampler_rows = samples ? limits.sampled_rows : 0;
  out.tokens = carver.Array<int32_t>(tokens);
  out.positions = carver.Array<int32_t>(tokens);
  out.slots = carver.Array<int32_t>(tokens);
  out.runs = carver.Array<Run>(std::min(tokens, limits.slots));
  out.sampled_rows = carver.Array<int32_t>(limits.sampled_rows);
  out.sample_settings = carver.Array<SampleSettings>(sampler_rows);

  out.logit_biases = carver.Array<LogitBias>(sampler_rows, kMaxLogitBiases);
  out.token_masks = carver.Array<uint32_t>(sampler_rows, MaskWords(model.vocab));
  out.sample_results = carver.Array<SampleResult>(last_rows);
  out.history = carver.Array<uint16_t>(samples ? limits.slots : 0, model.vocab);
  out.logits = carver.Array<float>(last_rows, samples ? model.vocab : vocab_rows);
  out.residual = carver.Array<float>(tokens, model.hidden);
  if (model.final_mixer) {
    out.streams = carver.Array<float>(tokens, model.streams() * model.hidden);
    out.injections = carver.Array<float>(tokens, model.streams());
    out.ngram_rows = carver.Array<float>(tokens, need.ngram_width);
  }
  const int projected_inputs = role.first_stage ? model.layer_input_width() : 0;
  out.layer_inputs = {carver.Array<float>(tokens, model.layer_input_width()),
                      carver.Array<float>(tokens, projected_inputs)};
  const bool is_among_gpus = role.kind == DeviceKind::kCuda && role.width > 1;
  for (int i = 0; i < std::max(need.hidden_buffers, int{is_among_gpus}); ++i) {
    out.hidden_buffers[i] = carver.Array<float>(tokens, model.hidden);
  }
  for (int i = 0; i < ScratchNeed::kBuffers; ++i) {
    out.buffers[i] = carver.Array<float>(tokens, need.buffers[i]);
  }
  if (is_among_gpus) {
    Region& gathered = out.peer_logits = {out.buffers[0].offset, samples ? out.logits.bytes : 0};
    carver.Bytes(std::max<int64_t>(0, gathered.offset + gathered.bytes - carver.used_bytes()));
    out.narrow_sums = carver.Array<uint16_t>(tokens, model.hidden);
    out.half_runs = carver.Array<Run>(std::min(tokens, limits.slots) + 1);
    out.half_states = carver.Array<int32_t>(limits.slots, 2);
  }
  if (role.kind == DeviceKind::kCuda && role.leads) {
    out.from_previous = carver.Array<uint16_t>(role.first_stage ? 0 : tokens, model.stream_width());
    out.to_next = carver.Array<uint16_t>(role.last_stage ? 0 : tokens, model.stream_width());
  }
  out.low_rank = carver.Array<float>(tokens, RoundUp(model.adapter_rank, 8));
  const bool adds_locally = role.kind == DeviceKind::kCpu && role.width > 1;
  out.peer_sums =
      carver.Array<float>(adds_locally ? int64_t{role.width} * tokens : 0, model.hidden);
  out.workspace_shape = {
      .step_tokens = tokens,
      .sampled_rows = limits.sampled_rows,
      .matrix_rows = std::max({model.hidden, need.matrix_rows, projected_inputs}),
      .matrix_columns = std::max(model.hidden, need.matrix_columns),
      .heads = need.heads,
      .head_dim = need.head_dim,
      .vocab = role.last_stage ? model.vocab : 0,
      .experts = need.experts,
      .active_experts = need.active_experts,
      .expert_width = need.expert_width,
      .hidden = need.experts > 0 ? model.hidden : 0,
      .row_width = need.row_width};
  out.workspace = carver.Bytes(WorkspaceBytes(role.kind, out.workspace_shape));
}

}  // namespace

void CarveOuterWeights(const ModelSpec& model, const Role& role, Range vocab, Carver& carver,
                       std::vector<Region>* ropes) {
  const StridedRange hidden{{0, model.hidden}};
  const bool embedding_is_head = role.last_stage && !model.head;
  if (role.first_stage && !embedding_is_head) {
    carver.Weight({&model.embedding, WeightForm::kTable, {vocab}, hidden});
  }
  if (role.first_stage && model.layer_inputs) {
    const LayerInputs& inputs = *model.layer_inputs;
    const StridedRange all{{0, model.layer_input_width()}};
    carver.Weight({&inputs.table, WeightForm::kTable, {vocab}, all});
    carver.Weight({&inputs.projection, WeightForm::kMatrix, all, hidden});
    carver.Weight({&inputs.norm, WeightForm::kFloats, {{0, 1}}, {{0, inputs.width}}});
  }
  if (role.last_stage) {
    if (model.final_mixer) {
      WeightList weights;
      model.final_mixer->ListWeights(weights);
      carver.Weights(weights);
    } else {
      carver.Weight({&model.final_norm, WeightForm::kFloats, {{0, 1}}, hidden});
    }
    carver.Weight({&model.head_or_embedding(), WeightForm::kMatrix, {vocab}, hidden});
  }
  if (role.last_stage && role.leads && model.classifier) {
    carver.Weight({&*model.classifier, WeightForm::kMatrix, {{0, model.classifier->rows}}, hidden});
  }
  for (const RopeSpec& rope : model.ropes) {
    const Region region = carver.Array<float>(rope.dims() / 2);
    if (ropes != nullptr) ropes->push_back(region);
  }
}

Role RoleOf(const ModelSpec& model, DeviceKind kind, Range layers, int rank, int width) {
  return {.kind = kind,
          .first_stage = layers.begin == 0,
          .last_stage = layers.end == std::ssize(model.layers),
          .leads = rank == 0,
          .width = width,
          .layer_kernels = model.layer_kernels};
}

int64_t WeightBytes(const WeightList& weights, DeviceKind kind) {
  Carver carver(kind);
  carver.Weights(weights);
  return carver.used_bytes();
}

int64_t StateBytes(const StateNeed& need, const Limits& limits) {
  const int64_t entry_bytes = need.bytes * RulesOf(need.kind, limits).states_per_entry;
  return RoundUp(entry_bytes * limits.pools[need.kind].entries, kDeviceAlignment);
}

int64_t OuterWeightBytes(const ModelSpec& model, const Role& role, int vocab_rows) {
  Carver carver(role.kind);
  CarveOuterWeights(model, role, {0, vocab_rows}, carver, nullptr);
  return carver.used_bytes();
}

int64_t TableBytes(const Limits& limits) {
  Carver carver(DeviceKind::kCpu);
  PerState<Region> unused;
  CarveTables(limits, carver, unused);
  return carver.used_bytes();
}

int64_t ScratchBytes(const ModelSpec& model, const Role& role, const ScratchNeed& need,
                     int vocab_rows, const Limits& limits) {
  Carver carver(role.kind);
  ShardLayout unused;
  CarveScratch(model, role, need, vocab_rows, limits, carver, unused);
  return carver.used_bytes();
}

Shard WholeShard(const ModelSpec& model, DeviceKind kind) {
  Shard shard{.kind = kind,
              .layers = {0, static_cast<int>(model.layers.size())},
              .vocab = {0, model.vocab}};
  for (const LayerSpec& layer : model.layers) {
    LayerSlice& slice = shard.slices.emplace_back();
    for (const BlockSpec& block : layer.blocks) slice.push_back(WholeOf(block).items);
  }
  return shard;
}

ShardLayout LayOutShard(const ModelSpec& model, const Shard& shard, const Limits& limits) {
  const Role role = RoleOf(model, shard.kind, shard.layers, shard.rank, shard.width);
  ShardLayout layout;
  Carver carver(shard.kind, &layout.weights);
  ScratchNeed scratch;
  std::optional<DrafterCarver> drafter;
  if (HoldsDrafter(role, limits)) {
    drafter.emplace(model, role, limits, carver);
    scratch = DrafterScratch(*model.drafter);
  }

  CarveOuterWeights(model, role, shard.vocab, carver, &layout.rope_frequencies);
  const std::vector<MovableBlock> movable =
      shard.offload.uses_ram() ? MovableBlocksOf(model, shard) : std::vector<MovableBlock>();
  ForEachBlock(model, shard, [&](const BlockSpec& block, const BlockSlice& slice) {
    const auto moved = std::ranges::find(movable, &block, &MovableBlock::block);
    carver.Weights(moved == movable.end()
                       ? WeightsOf(block, slice)
                       : moved->WeightsWithout(
                             shard.offload.layers[moved - movable.begin()].uncached_parts()));
    scratch.Cover(ScratchOf(block, slice));
  });
  for (int i = shard.layers.begin; i < shard.layers.end; ++i) {
    carver.Weights(OwnWeightsOf(model.layers[i]));
  }
  if (drafter) drafter->CarveWeights();
  layout.weight_bytes = carver.used_bytes();

  for (int i = shard.layers.begin; i < shard.layers.end; ++i) {
    std::vector<BlockLayout>& blocks = layout.layers.emplace_back();
    for (const BlockSpec& block : model.layers[i].blocks) {
      const BlockSlice slice = shard.SliceOf(i, static_cast<int>(blocks.size()));
      const StateNeed need = StateOf(block, slice, limits.kv_type);
      blocks.push_back({slice, need.kind, carver.Bytes(StateBytes(need, limits))});
      if (need.owner)
        blocks.back().state =
            layout.layers[*need.owner - shard.layers.begin][blocks.size() - 1].state;
    }
  }
  CarveTables(limits, carver, layout.tables);
  if (drafter) drafter->CarveState();
  layout.kv_bytes = carver.used_bytes() - layout.weight_bytes;

  CarveScratch(model, role, scratch, shard.vocab.size(), limits, carver, layout);
  if (drafter) drafter->CarveOwnScratch();
  if (!movable.empty()) {
    layout.offload = std::make_shared<const OffloadLayout>(
        LayOutOffload(model, shard, movable, limits.step_tokens, carver));
  }
  layout.scratch_bytes = carver.used_bytes() - layout.weight_bytes - layout.kv_bytes;
  if (drafter) layout.drafter = std::make_shared<const ShardLayout>(drafter->Within(layout));
  return layout;
}

}  // namespace plimsoll
