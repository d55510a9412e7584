#include "planner/move_plan.h"

#include "planner/budget.h"
#include "planner/cuts.h"
#include "planner/explanation.h"
#include "planner/prediction.h"

namespace plimsoll {
namespace {

// The inverse of Cuts::Shards.
std::vector<Share> SharesOf(const ModelSpec& model, const Stage& stage) {
  const Cuts cuts(model);
  std::vector<Share> shares;
  Range heads;
  Range columns;
  for (const Placement& placement : stage.ranks) {
    const Shard& shard = placement.shard;
    const LayerSpec& layer = model.layers[shard.layers.begin];
    heads = {heads.end, heads.end + 1};
    while (cuts.Heads(layer, shard.width, heads).end < shard.slices.front().heads.end) ++heads.end;
    columns = {columns.end, columns.end + 1};
    while (cuts.VocabRows(columns).end < shard.vocab.end) ++columns.end;
    shares.push_back({.head_units = heads.size(), .column_units = columns.size()});
  }
  return shares;
}

}  // namespace

std::optional<Plan> MovePlan(const ModelSpec& model, const Plan& plan, const Cluster& cluster,
                             const std::vector<int>& devices) {
  Plan moved{.fits = true,
             .options = plan.options,
             .limits = plan.limits,
             .stages = plan.stages,
             .max_context = plan.max_context,
             .max_unspilled_context = plan.max_unspilled_context,
             .spilled_layers = plan.spilled_layers};
  Split split;
  auto next_device = devices.begin();
  for (Stage& stage : moved.stages) {
    split.push_back({.layers = stage.ranks.front().shard.layers, .shares = SharesOf(model, stage)});
    for (Placement& placement : stage.ranks) {
      placement.device = split.back().devices.emplace_back(*next_device++);
      const Device& device = cluster.devices[placement.device];
      const Shard& shard = placement.shard;
      const Role role = RoleOf(model, shard.kind, shard.layers, shard.rank, shard.width);
      placement.runtime_bytes = RuntimeBytes(cluster, device, role, shard.layers.size());
      placement.reserve_bytes = ReserveBytes(device, plan.options);
      if (device.kind != shard.kind ||
          placement.total_bytes() + placement.reserve_bytes > device.free_bytes) {
        return std::nullopt;
      }
    }
  }
  moved.predicted = Predict(model, cluster, moved.limits, split);
  Explain(model, cluster, moved);
  return moved;
}

}  // namespace plimsoll
