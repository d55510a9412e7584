#include "planner/cost/offload_bytes.h"

#include <algorithm>
#include <utility>

#include "kernels/footprint.h"
#include "planner/core/binary_search.h"
#include "planner/cost/host_ram.h"
#include "planner/cost/runtime_bytes.h"

namespace plimsoll {
namespace {

// What rounding may add to a layer, whose three matrices and three biases each have a region.
constexpr int64_t kLayerRoundingBytes = 2 * MovableBlock::kMatrices * kDeviceAlignment;

int64_t BytesOfPart(const MovableBlock& block, DeviceKind kind) {
  int64_t bytes = 0;
  for (int i = 0; i < MovableBlock::kMatrices; ++i) {
    const TensorType type = block.projections[i]->weight.type;
    const int rows = block.RowsOf(i), columns = block.ColumnsOf(i);
    // A card holds a dense block's parts as one matrix.
    const bool is_apart = block.mixture != nullptr || kind == DeviceKind::kCpu;
    bytes += is_apart ? RoundUp(PackedMatrixBytes(kind, type, rows, columns), kDeviceAlignment)
                      : rows * RowBytes(type, columns);
    if (block.HasBias(i)) bytes += rows * int64_t{sizeof(float)};
  }
  return bytes;
}

}  // namespace

OffloadBytes::OffloadBytes(ShardBytesTable& bytes_table, const Cluster& cluster,
                           const PlanOptions& options)
    : bytes_table_(bytes_table), cluster_(cluster), budget_bytes_(LentRamBytes(cluster, options)) {
  for (const Device& device : cluster.devices) {
    usable_bytes_.push_back(device.free_bytes - ReserveBytes(device, options));
  }
}

std::vector<OffloadBytes::Rank> OffloadBytes::RanksOf(const StageSplit& stage) {
  const ModelSpec& model = bytes_table_.model();
  const auto width = static_cast<int>(stage.devices.size());
  std::vector<Rank> ranks;
  Range heads, columns;
  for (int rank = 0; rank < width; ++rank) {
    heads = {heads.end, heads.end + stage.shares[rank].head_units};
    columns = {columns.end, columns.end + stage.shares[rank].column_units};
    std::vector<PartBytes>& table = tables_[{width, columns.begin, columns.end}];
    if (table.empty()) {
      const Shard shard = bytes_table_.granularity().ShardOf(
          DeviceKind::kCuda, {0, static_cast<int>(model.layers.size())}, rank, width, heads,
          columns);
      for (const MovableBlock& block : MovableBlocksOf(model, shard)) {
        table.push_back(block.parts == 0
                            ? PartBytes{}
                            : PartBytes{block.parts, BytesOfPart(block, DeviceKind::kCuda),
                                        BytesOfPart(block, DeviceKind::kCpu),
                                        OffloadNeed::Of(block)});
      }
    }
    ranks.push_back({stage.devices[rank],
                     RoleOf(model, DeviceKind::kCuda, stage.layers, rank, width), heads, columns,
                     std::span(table).subspan(stage.layers.begin, stage.layers.size())});
  }
  return ranks;
}

int64_t OffloadBytes::Excess(const Rank& rank, Range layers, const Limits& limits) {
  HeadBytesTable& head_table = bytes_table_.Heads(rank.role);
  AxisBytes& heads = head_table.At(head_table.IdOf(rank.heads));
  const bool closes = rank.heads.end == bytes_table_.granularity().head_units(rank.role.width);
  return bytes_table_.ArenaBytes(rank.role, closes, layers, heads, rank.columns.size(), limits) +
         RuntimeBytes(cluster_, cluster_.devices[rank.device], rank.role, layers.size(), limits) -
         usable_bytes_[rank.device];
}

// The page tables are for the most that the rank could pin, so that a cache needs no more.
int64_t OffloadBytes::CardOverhead(const Rank& rank, const Limits& limits) const {
  OffloadNeed need;
  std::vector<LayerOffload> everything;
  for (const PartBytes& layer : rank.layers) {
    need.Cover(layer.need);
    everything.push_back({layer.parts});
  }
  Carver carver(DeviceKind::kCuda);
  OffloadLayout unused;
  CarveCardBuffers(need, bytes_table_.model().hidden, limits.step_tokens, carver, unused);
  const int64_t budget = budget_bytes_[cluster_.devices[rank.device].host];
  return carver.used_bytes() + PinningBytes(std::min(budget, HostBytes(rank, everything, limits)));
}

int64_t OffloadBytes::FreedBytes(const Rank& rank, const std::vector<LayerOffload>& layers) {
  int64_t bytes = 0;
  for (size_t i = 0; i < layers.size(); ++i) {
    const int parts = layers[i].uncached_parts();
    bytes += std::max<int64_t>(0, parts * rank.layers[i].on_card - kLayerRoundingBytes);
  }
  return bytes;
}

int64_t OffloadBytes::HostBytes(const Rank& rank, const std::vector<LayerOffload>& layers,
                                const Limits& limits) const {
  const int hidden = bytes_table_.model().hidden;
  Carver carver(DeviceKind::kCpu);
  OffloadNeed need;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (layers[i].host_parts == 0) continue;
    carver.Bytes(layers[i].host_parts * rank.layers[i].in_ram + kLayerRoundingBytes);
    carver.Array<float>(hidden);
    need.Cover(rank.layers[i].need);
  }
  if (carver.used_bytes() == 0) return 0;
  OffloadLayout unused;
  CarveHostBuffers(need, hidden, std::min(limits.step_tokens, kMostCpuTokens), carver, unused);
  return carver.used_bytes();
}

// Parts leave the card in rounds, and within a round layer by layer. So what must go with less
// memory includes all that had to go with more.
bool OffloadBytes::Fill(StageSplit& stage, const Limits& limits) {
  stage.offloads.clear();
  const int count = stage.layers.size();
  for (const Rank& rank : RanksOf(stage)) {
    std::vector<LayerOffload>& layers = stage.offloads.emplace_back().layers;
    layers.resize(count);
    int64_t excess = Excess(rank, stage.layers, limits);
    if (excess <= 0) continue;
    excess += CardOverhead(rank, limits);
    const int rounds = std::ranges::max(rank.layers, {}, &PartBytes::parts).parts;
    const auto is_too_little = [&](int turns) {
      for (int i = 0; i < count; ++i) {
        const int round = turns / count + (i < turns % count ? 1 : 0);
        layers[i].host_parts = round * rank.layers[i].parts / rounds;
      }
      return FreedBytes(rank, layers) < excess;
    };
    if (rounds == 0 || is_too_little(rounds * count)) return false;
    is_too_little(Largest(0, rounds * count, is_too_little) + 1);
  }
  if (std::ranges::none_of(stage.offloads, &Offload::uses_ram)) stage.offloads.clear();
  return true;
}

bool OffloadBytes::Holds(const StageSplit& stage, const Limits& limits, int64_t spare_bytes) {
  for (size_t i = 0; const Rank& rank : RanksOf(stage)) {
    const Offload& offload = stage.offloads[i++];
    const int64_t overhead = offload.uses_ram() ? CardOverhead(rank, limits) : 0;
    const int64_t excess = Excess(rank, stage.layers, limits) + overhead + spare_bytes;
    if (FreedBytes(rank, offload.layers) < excess) return false;
  }
  return true;
}

void OffloadBytes::AddHostBytes(const StageSplit& stage, const Limits& limits,
                                std::vector<int64_t>& bytes_by_host) {
  if (stage.offloads.empty()) return;
  for (size_t i = 0; const Rank& rank : RanksOf(stage)) {
    bytes_by_host[cluster_.devices[rank.device].host] +=
        HostBytes(rank, stage.offloads[i++].layers, limits);
  }
}

void OffloadBytes::MakeCaches(StageSplit& stage, double share) {
  if (stage.offloads.empty()) return;
  for (size_t i = 0; const Rank& rank : RanksOf(stage)) {
    for (size_t index = 0; LayerOffload & layer : stage.offloads[i++].layers) {
      const PartBytes& bytes = rank.layers[index++];
      if (layer.host_parts == 0 || bytes.need.experts == 0) continue;
      const auto added = static_cast<int>(share * (bytes.parts - layer.host_parts));
      layer = {layer.host_parts + added, layer.cached_parts + added};
    }
  }
}

}  // namespace plimsoll
