#include "planner/make_plan.h"

#include <algorithm>
#include <numeric>

#include "base/status.h"
#include "planner/advice.h"
#include "planner/core/binary_search.h"
#include "planner/core/wording.h"
#include "planner/cost/host_ram.h"
#include "planner/cost/runtime_bytes.h"
#include "planner/explanation.h"
#include "planner/faster.h"
#include "planner/hardware/spill.h"
#include "planner/prediction.h"
#include "planner/search/context_choice.h"
#include "planner/search/long_steps.h"
#include "planner/search/search.h"
#include "planner/search/spare_memory.h"
#include "planner/speculation.h"
#include "shard/layout.h"
#include "shard/offload_layout.h"

namespace plimsoll {
namespace {

// Shown, and advised for, when no context was asked for and none fits.
constexpr int kExampleContext = 2048;

// Why no stage can be wider than it is.
std::string WidthLimit(const SplitGranularity& granularity) {
  const BlockCut cut = granularity.main_cut().ForWidth(kMaxDevices);
  if (cut.units() != granularity.max_width()) return "each device needs a head";
  if (cut.step == 1) return fmt::format("each device needs a whole {}", cut.item);
  return fmt::format("each device needs a block of {} of the {}", cut.step,
                     Counted(cut.count, cut.item));
}

absl::Status CheckStages(const ShardBytesTable& bytes_table, const Cluster& cluster,
                         const PlanOptions& options) {
  const std::vector<int>& widths = options.stage_widths;
  const int64_t present = std::ssize(DevicesInPlay(cluster, options));
  if (widths.empty()) return absl::OkStatus();
  const std::string flag = "--stages " + StagesName(widths);
  const int64_t devices = std::reduce(widths.begin(), widths.end(), int64_t{0});
  if (std::ranges::min(widths) < 1) return InvalidArgument("{} has a stage with no device", flag);
  if (devices > present) {
    return InvalidArgument("{} needs {} devices, and the cluster has {}", flag, devices, present);
  }
  if (widths.size() > bytes_table.model().layers.size()) {
    return InvalidArgument("{} has {} stages, and the model has only {}", flag, widths.size(),
                           Counted(std::ssize(bytes_table.model().layers), "layer"));
  }
  if (const int latest = bytes_table.granularity().latest_cut(); std::ssize(widths) > latest + 1) {
    return InvalidArgument(
        "{} has {} stages, and the model allows {}: its layers from {} on share their KV cache",
        flag, widths.size(), latest + 1, latest);
  }
  if (const int widest = bytes_table.granularity().max_width(); std::ranges::max(widths) > widest) {
    return InvalidArgument(
        "{} is too wide: this model's layers can be cut at most {} ways, since {}; try more and "
        "narrower stages, or --stages auto",
        flag, widest, WidthLimit(bytes_table.granularity()));
  }
  return absl::OkStatus();
}

absl::Status CheckInputs(const ModelSpec& model, const Cluster& cluster,
                         const PlanOptions& options) {
  if (model.layers.empty()) return InvalidArgument("the model has no layers");
  if (cluster.devices.empty()) return InvalidArgument("there are no devices to plan for");
  if (DevicesInPlay(cluster, options).empty()) {
    return InvalidArgument("the only devices are CPUs that are lent for spill; add --spill");
  }
  if (cluster.devices.size() > kMaxDevices) {
    return InvalidArgument("{} devices are over the limit of {}", cluster.devices.size(),
                           kMaxDevices);
  }
  if (options.concurrency < 1 || options.concurrency > kMaxConcurrency) {
    return InvalidArgument("the concurrency is {}, but must be from 1 to {}", options.concurrency,
                           kMaxConcurrency);
  }
  const int limit = ContextLimit(options.concurrency);
  if (options.context && (*options.context < 1 || *options.context > limit)) {
    return InvalidArgument("the context is {}, but at a concurrency of {} it must be from 1 to {}",
                           *options.context, options.concurrency, limit);
  }
  if (options.reserve_bytes.value_or(0) < 0) return InvalidArgument("the reserve is negative");
  RETURN_IF_ERROR(CheckKvType(model, options.kv_type));
  return CheckSpeculation(model, options);
}

void CountOffload(const ShardLayout& layout, Placement& placement) {
  if (!layout.offload) return;
  placement.host_bytes = layout.offload->total_bytes;
  placement.host_weight_bytes = layout.offload->weight_bytes;
  placement.runtime_bytes += PinningBytes(placement.host_bytes);
  for (size_t i = 0; const LayerOffload& layer : placement.shard.offload.layers) {
    const MovableBlock& block = layout.offload->layers[i++].block;
    if (layer.cached_parts == 0) continue;
    placement.cached_bytes +=
        WeightBytes(block.WeightsOfParts({0, layer.cached_parts}), DeviceKind::kCuda);
  }
}

void Place(const ShardBytesTable& bytes_table, const Cluster& cluster, const Solution& solution,
           Plan& plan) {
  plan.limits = solution.limits;
  for (const StageSplit& split : solution.split) {
    const DeviceKind kind = cluster.devices[split.devices.front()].kind;
    if (cluster.devices[split.devices.front()].spill_only)
      plan.spilled_layers += split.layers.size();
    Stage& stage = plan.stages.emplace_back();
    for (Shard& shard : bytes_table.granularity().Shards(kind, split.layers, split.shares)) {
      if (!split.offloads.empty()) shard.offload = split.offloads[shard.rank];
      const Device& device = cluster.devices[split.devices[shard.rank]];
      const ShardLayout layout = LayOutShard(bytes_table.model(), shard, plan.limits);
      const Role role = RoleOf(bytes_table.model(), kind, shard.layers, shard.rank, shard.width);
      stage.ranks.push_back(
          {.device = split.devices[shard.rank],
           .share = split.shares[shard.rank],
           .shard = shard,
           .weight_bytes = layout.weight_bytes,
           .kv_bytes = layout.kv_bytes,
           .scratch_bytes = layout.scratch_bytes,
           .runtime_bytes = RuntimeBytes(cluster, device, role, shard.layers.size(), plan.limits),
           .reserve_bytes = KeptBytes(cluster, device, plan.options)});
      CountOffload(layout, stage.ranks.back());
    }
  }
}

// The search takes the size of each share from tables; this holds it to the layouts that workers
// will allocate.
absl::Status CheckFit(const Cluster& cluster, const Plan& plan) {
  for (const Placement* placement : plan.Placements()) {
    const Device& device = cluster.devices[placement->device];
    const int64_t over = placement->total_bytes() + placement->reserve_bytes - device.free_bytes;
    if (over > 0) return Internal("the planner overfilled {} by {} bytes", device.id, over);
  }
  if (!HostsHoldOffloads(cluster, plan)) return Internal("the planner overfilled a host's RAM");
  return absl::OkStatus();
}

// Takes at most half of a device's spare memory, since the runtime's share is partly an estimate.
Limits WithLongerSteps(const ShardBytesTable& bytes_table, const Cluster& cluster,
                       const PlanOptions& options, const Solution& solution) {
  Plan plan{.options = options};
  Place(bytes_table, cluster, solution, plan);
  for (const Limits& limits : LongerSteps(bytes_table.model(), cluster, solution)) {
    Plan longer{.options = options};
    Place(bytes_table, cluster, {limits, solution.split}, longer);
    const auto affords = [&](const Placement* now, const Placement* then) {
      const int64_t spare =
          cluster.devices[now->device].free_bytes - now->reserve_bytes - now->total_bytes();
      return then->total_bytes() - now->total_bytes() <= spare / 2;
    };
    if (std::ranges::equal(plan.Placements(), longer.Placements(), affords)) return limits;
  }
  return solution.limits;
}

int MostConcurrency(ShardBytesTable& bytes_table, const Search& search, int context) {
  PlanOptions options = search.options();
  return Largest(options.concurrency, kMaxConcurrency, [&](int concurrency) {
    options.concurrency = concurrency;
    return context <= ContextLimit(concurrency) &&
           Search(bytes_table, search.cluster(), options).Fits(context);
  });
}

absl::StatusOr<Plan> Refuse(ShardBytesTable& bytes_table, Search& search, Plan plan) {
  const ModelSpec& model = bytes_table.model();
  const std::optional<Solution> nearest = search.Nearest(
      plan.options.context.value_or(std::min(model.trained_context, kExampleContext)));
  if (!nearest) {
    return InvalidArgument(
        "--stages {} cannot be formed from these devices: a stage is all GPUs or all CPUs",
        StagesName(plan.options.stage_widths));
  }
  Place(bytes_table, search.cluster(), *nearest, plan);
  Explain(model, search.cluster(), plan);
  Advise(bytes_table, search.cluster(), plan);
  return plan;
}

// It has a drafter only if the options name one's method.
absl::StatusOr<Plan> MakePlanAsAsked(const ModelSpec& model, const Cluster& cluster,
                                     const PlanOptions& options) {
  RETURN_IF_ERROR(CheckInputs(model, cluster, options));
  ShardBytesTable bytes_table(model);
  RETURN_IF_ERROR(CheckStages(bytes_table, cluster, options));
  ContextCurve curve(bytes_table, cluster, options);
  Plan plan{.fits = options.context.value_or(1) <= curve.max_context(),
            .options = options,
            .max_context = curve.max_context(),
            .max_unspilled_context = curve.max_unspilled_context()};
  if (!plan.fits) return Refuse(bytes_table, curve.SearchFor(plan.max_context + 1), plan);

  auto [solution, cause] =
      options.context ? ContextChoice{curve.At(*options.context)} : ChooseContext(curve);
  plan.context_cause = cause;
  Search& search = curve.SearchFor(solution.limits.context);
  // Cards that offload have nothing to spare.
  if (!Offloads(solution.split)) {
    solution.limits = WithLongerSteps(bytes_table, cluster, options, solution);
    solution = UseSpareMemory(search, solution);
  }
  Place(bytes_table, cluster, solution, plan);
  RETURN_IF_ERROR(CheckFit(cluster, plan));
  plan.max_concurrency = MostConcurrency(bytes_table, search, plan.limits.context);
  plan.predicted = Predict(model, cluster, options, plan.limits, solution.split);
  plan.speculation = PlanSpeculation(model, cluster, plan);
  Explain(model, cluster, plan);
  plan.faster = FindFaster(bytes_table, curve, plan);
  return plan;
}

}  // namespace

Plan WithSplit(const ModelSpec& model, const Cluster& cluster, Plan plan, const Split& split) {
  plan.stages.clear();
  plan.spilled_layers = 0;
  Place(ShardBytesTable(model), cluster, {plan.limits, split}, plan);
  return plan;
}

absl::StatusOr<Plan> MakePlan(const ModelSpec& model, const Cluster& cluster,
                              const PlanOptions& options) {
  ASSIGN_OR_RETURN(Plan plan, MakePlanAsAsked(model, cluster, options));
  if (!plan.fits || options.speculation != Speculation::kAuto) return plan;
  if (!model.drafter) {
    plan.speculation.against_drafter = model.drafter_problem;
    return plan;
  }
  PlanOptions drafting = options;
  drafting.speculation = MethodOfDrafter(model);
  absl::StatusOr<Plan> made = MakePlanAsAsked(model, cluster, drafting);
  if (!made.ok()) {
    plan.speculation.against_drafter = Message(made.status());
    return plan;
  }
  Plan with_drafter = *std::move(made);
  if (std::optional<std::string> reason = ReasonAgainstDrafter(with_drafter, plan)) {
    plan.speculation.against_drafter = fmt::format("{}; --speculate {} insists on it", *reason,
                                                   SpeculationName(drafting.speculation));
    return plan;
  }
  with_drafter.options = options;
  with_drafter.speculation.uses_ngrams = true;
  return with_drafter;
}

absl::Status CheckPlanInputs(const ModelSpec& model, const Cluster& cluster,
                             const PlanOptions& options) {
  RETURN_IF_ERROR(CheckInputs(model, cluster, options));
  return CheckStages(ShardBytesTable(model), cluster, options);
}

}  // namespace plimsoll
