#include "planner/move_plan.h"

#include "planner/cost/host_ram.h"
#include "planner/cost/runtime_bytes.h"
#include "planner/explanation.h"
#include "planner/prediction.h"
#include "planner/speculation.h"

namespace plimsoll {

std::optional<Plan> MovePlan(const ModelSpec& model, const Plan& plan, const Cluster& cluster,
                             const std::vector<int>& devices) {
  Plan moved{.fits = true,
             .options = plan.options,
             .limits = plan.limits,
             .stages = plan.stages,
             .max_context = plan.max_context,
             .max_unspilled_context = plan.max_unspilled_context,
             .max_concurrency = plan.max_concurrency,
             .spilled_layers = plan.spilled_layers,
             .context_cause = plan.context_cause};
  auto next_device = devices.begin();
  for (Stage& stage : moved.stages) {
    for (Placement& placement : stage.ranks) {
      placement.device = *next_device++;
      const Device& device = cluster.devices[placement.device];
      const Shard& shard = placement.shard;
      const Role role = RoleOf(model, shard.kind, shard.layers, shard.rank, shard.width);
      placement.runtime_bytes =
          RuntimeBytes(cluster, device, role, shard.layers.size(), plan.limits) +
          PinningBytes(placement.host_bytes);
      placement.reserve_bytes = KeptBytes(cluster, device, plan.options);
      if (device.kind != shard.kind ||
          placement.total_bytes() + placement.reserve_bytes > device.free_bytes) {
        return std::nullopt;
      }
    }
  }
  if (!HostsHoldOffloads(cluster, moved)) return std::nullopt;
  moved.predicted = Predict(model, cluster, plan.options, moved.limits, SplitOf(moved));
  moved.speculation = PlanSpeculation(model, cluster, moved);
  moved.speculation.against_drafter = plan.speculation.against_drafter;
  Explain(model, cluster, moved);
  return moved;
}

}  // namespace plimsoll
