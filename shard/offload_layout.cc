#include "shard/offload_layout.h"

#include <algorithm>

#include "kernels/footprint.h"

namespace plimsoll {
namespace {

int64_t ExchangeBytes(const OffloadNeed& need, int hidden, int64_t tokens) {
  return tokens *
         static_cast<int64_t>(hidden * sizeof(float) + need.active_experts * sizeof(ExpertChoice));
}

// Tells the loader where a run of parts goes.
void ListParts(const MovableBlock& block, Range run, const PartRegions& regions,
               std::vector<WeightSlice>& weights) {
  const auto of_run = [&](const Region& all) {
    const int64_t one = all.bytes / regions.parts;
    return Region{all.offset + run.begin * one, run.size() * one};
  };
  // Each matrix is followed by its bias, if it has one.
  int matrix = -1;
  for (const WeightUse& use : block.WeightsOfParts(run)) {
    if (use.is_packed()) ++matrix;
    weights.push_back({use, of_run((use.is_packed() ? regions.matrices : regions.biases)[matrix])});
  }
}

}  // namespace

PartRegions CarveParts(const MovableBlock& block, int parts, Carver& carver) {
  PartRegions regions{parts};
  for (int i = 0; i < MovableBlock::kMatrices; ++i) {
    const int64_t one = PackedMatrixBytes(carver.kind(), block.projections[i]->weight.type,
                                          block.RowsOf(i), block.ColumnsOf(i));
    regions.matrices[i] = carver.Bytes(parts * RoundUp(one, kDeviceAlignment));
    regions.biases[i] = carver.Array<float>(block.HasBias(i) ? parts : 0, block.RowsOf(i));
  }
  return regions;
}

OffloadNeed OffloadNeed::Of(const MovableBlock& block) {
  const auto batch_bytes = [&](DeviceKind kind) {
    Carver carver(kind);
    CarveParts(block, block.batch_parts(), carver);
    return carver.used_bytes();
  };
  return {.landing_bytes = batch_bytes(DeviceKind::kCpu),
          .staging_bytes = batch_bytes(DeviceKind::kCuda),
          .experts = block.mixture != nullptr ? block.mixture->count : 0,
          .active_experts = block.mixture != nullptr ? block.mixture->active : 0,
          .part_columns = block.part_columns};
}

void OffloadNeed::Cover(const OffloadNeed& other) {
  *this = {std::max(landing_bytes, other.landing_bytes),
           std::max(staging_bytes, other.staging_bytes), std::max(experts, other.experts),
           std::max(active_experts, other.active_experts),
           std::max(part_columns, other.part_columns)};
}

void CarveCardBuffers(const OffloadNeed& need, int hidden, int step_tokens, Carver& carver,
                      OffloadLayout& out) {
  out.exchange = carver.Bytes(ExchangeBytes(need, hidden, step_tokens));
  for (Region& region : out.landing) region = carver.Bytes(need.landing_bytes);
  out.staging = carver.Bytes(need.staging_bytes);
}

void CarveHostBuffers(const OffloadNeed& need, int hidden, int cpu_tokens, Carver& carver,
                      OffloadLayout& out) {
  const bool is_mixture = need.experts > 0;
  out.inputs = carver.Bytes(ExchangeBytes(need, hidden, cpu_tokens));
  out.results = carver.Array<float>(cpu_tokens, hidden);
  out.gated = carver.Array<float>(is_mixture ? 0 : cpu_tokens, need.part_columns);
  const int widest = std::max(hidden, need.part_columns);
  out.workspace_shape = {.step_tokens = cpu_tokens,
                         .matrix_rows = widest,
                         .matrix_columns = widest,
                         .experts = need.experts,
                         .active_experts = need.active_experts,
                         .expert_width = is_mixture ? need.part_columns : 0,
                         .hidden = is_mixture ? hidden : 0};
  out.workspace = carver.Bytes(WorkspaceBytes(DeviceKind::kCpu, out.workspace_shape));
}

OffloadLayout LayOutOffload(const ModelSpec& model, const Shard& shard,
                            const std::vector<MovableBlock>& movable, int step_tokens,
                            Carver& card) {
  OffloadLayout layout;
  Carver host(DeviceKind::kCpu, &layout.weights);
  OffloadNeed need;
  for (size_t i = 0; i < movable.size(); ++i) {
    OffloadLayout::Layer& layer = layout.layers.emplace_back(OffloadLayout::Layer{movable[i]});
    const MovableBlock& block = layer.block;
    const int parts = shard.offload.layers[i].host_parts;
    if (parts == 0) continue;
    need.Cover(OffloadNeed::Of(block));
    layer.regions = CarveParts(block, parts, host);
    // A dense block's parts are packed apart, as experts are.
    const int run = block.mixture != nullptr ? parts : 1;
    for (int first = 0; first < parts; first += run) {
      ListParts(block, {first, first + run}, layer.regions, layout.weights);
    }
    if (!block.block->norm) continue;
    WeightList norm;
    norm.AddFloats(block.block->norm);
    host.Weights(norm);
    layer.norm = layout.weights.back().region;
  }
  layout.weight_bytes = host.used_bytes();
  CarveHostBuffers(need, model.hidden, shard.offload.most_cpu_tokens, host, layout);
  layout.total_bytes = host.used_bytes();
  CarveCardBuffers(need, model.hidden, step_tokens, card, layout);
  return layout;
}

}  // namespace plimsoll
