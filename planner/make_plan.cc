#include "planner/make_plan.h"

#include <algorithm>
#include <numeric>

#include "base/status.h"
#include "planner/advice.h"
#include "planner/core/wording.h"
#include "planner/cost/runtime_bytes.h"
#include "planner/explanation.h"
#include "planner/hardware/spill.h"
#include "planner/prediction.h"
#include "planner/search/long_steps.h"
#include "planner/search/search.h"
#include "shard/layout.h"

namespace plimsoll {
namespace {

// Shown, and advised for, when no context was asked for and none fits.
constexpr int kExampleContext = 2048;
// The longest context may need a slow split. These parts of it are tried in turn, and the first
// that is much faster is mentioned.
constexpr double kShorterContexts[] = {0.9, 0.5};
constexpr double kMuchFaster = 1.25;
// With --spill, every token of context takes room from layers that the GPUs could have held, so the
// automatic context makes a model spill for no more than this.
constexpr int kSpillContext = 4096;

// Why no stage can be wider than it is.
std::string WidthLimit(const ModelSpec& model, int max_width) {
  for (const LayerSpec& layer : model.layers) {
    const int cut = FfnCutColumns(layer);
    if (CeilDiv(layer.ffn_width, cut) != max_width) continue;
    return fmt::format("each device needs a block of {} columns of {}, which is {} wide in {}", cut,
                       layer.experts ? "every expert" : "the feed-forward",
                       WithCommas(layer.ffn_width), InfoOf(layer.down.weight.type).name);
  }
  return "each device needs a head";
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
  if (const int widest = bytes_table.granularity().max_width(); std::ranges::max(widths) > widest) {
    return InvalidArgument(
        "{} is too wide: this model's layers can be cut at most {} ways, since {}; try more and "
        "narrower stages, or --stages auto",
        flag, widest, WidthLimit(bytes_table.model(), widest));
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
  return CheckKvType(model, options.kv_type);
}

void Place(const ShardBytesTable& bytes_table, const Cluster& cluster, const Solution& solution,
           Plan& plan) {
  plan.limits = solution.limits;
  for (const StageSplit& split : solution.split) {
    const DeviceKind kind = cluster.devices[split.devices.front()].kind;
    if (cluster.devices[split.devices.front()].spill_only)
      plan.spilled_layers += split.layers.size();
    Stage& stage = plan.stages.emplace_back();
    for (const Shard& shard : bytes_table.granularity().Shards(kind, split.layers, split.shares)) {
      const Device& device = cluster.devices[split.devices[shard.rank]];
      const ShardLayout layout = LayOutShard(bytes_table.model(), shard, plan.limits);
      const Role role = RoleOf(bytes_table.model(), kind, shard.layers, shard.rank, shard.width);
      stage.ranks.push_back(
          {.device = split.devices[shard.rank],
           .shard = shard,
           .weight_bytes = layout.weight_bytes,
           .kv_bytes = layout.kv_bytes,
           .scratch_bytes = layout.scratch_bytes,
           .runtime_bytes = RuntimeBytes(cluster, device, role, shard.layers.size()),
           .reserve_bytes = ReserveBytes(device, plan.options)});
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
  return absl::OkStatus();
}

// Takes at most half of a device's spare memory, since the runtime's share is partly an estimate.
void LengthenSteps(const ShardBytesTable& bytes_table, const Cluster& cluster,
                   const Solution& solution, Plan& plan) {
  for (const Limits& limits : LongerSteps(bytes_table.model(), cluster, solution)) {
    Plan longer{.options = plan.options};
    Place(bytes_table, cluster, {limits, solution.split}, longer);
    const auto affords = [&](const Placement* now, const Placement* then) {
      const int64_t spare =
          cluster.devices[now->device].free_bytes - now->reserve_bytes - now->total_bytes();
      return then->total_bytes() - now->total_bytes() <= spare / 2;
    };
    if (!std::ranges::equal(plan.Placements(), longer.Placements(), affords)) continue;
    plan.limits = limits;
    plan.stages = std::move(longer.stages);
    return;
  }
}

std::optional<Advice> FasterIfShorter(Search& search, const Solution& longest) {
  for (const double part : kShorterContexts) {
    const auto context = static_cast<int>(part * longest.limits.context);
    if (context < 1) break;
    const Solution shorter = search.Fastest(context);
    const double gain = longest.seconds / shorter.seconds;
    const int edge = search.LongestContext(shorter);
    if (gain < kMuchFaster || edge >= longest.limits.context) continue;
    return Advice{fmt::format("With {} another split fits, about {:.1f} times as fast",
                              Counted(edge, "token"), gain),
                  {"--context", std::to_string(edge)}};
  }
  return std::nullopt;
}

std::optional<Advice> FasterUnspilled(Search& unspilled, int context, const Solution& spilled) {
  if (context == 0) return std::nullopt;
  const double gain = spilled.seconds / unspilled.Fastest(context).seconds;
  if (gain < kMuchFaster) return std::nullopt;
  return Advice{fmt::format("With {} nothing spills, which is about {:.1f} times as fast",
                            Counted(context, "token"), gain),
                {"--context", std::to_string(context)}};
}

int AutomaticContext(const ModelSpec& model, const Plan& plan) {
  const int context = std::clamp(kSpillContext, plan.max_unspilled_context, plan.max_context);
  return std::min(model.trained_context, context > 0 ? context : kExampleContext);
}

}  // namespace

absl::StatusOr<Plan> MakePlan(const ModelSpec& model, const Cluster& cluster,
                              const PlanOptions& options) {
  RETURN_IF_ERROR(CheckInputs(model, cluster, options));
  ShardBytesTable bytes_table(model);
  RETURN_IF_ERROR(CheckStages(bytes_table, cluster, options));
  PlanOptions without_spill = options;
  without_spill.spill = false;
  Search unspilled(bytes_table, cluster, without_spill);
  Search with_all(bytes_table, cluster, options);
  Plan plan{.options = options, .max_unspilled_context = unspilled.LongestContext()};
  plan.max_context =
      std::max(plan.max_unspilled_context, options.spill ? with_all.LongestContext() : 0);
  const int context = options.context.value_or(AutomaticContext(model, plan));
  plan.fits = context <= plan.max_context;
  Search& search = context <= plan.max_unspilled_context ? unspilled : with_all;

  if (!plan.fits) {
    const std::optional<Solution> nearest = search.Nearest(context);
    if (!nearest) {
      return InvalidArgument(
          "--stages {} cannot be formed from these devices: a stage is all GPUs or all CPUs",
          StagesName(options.stage_widths));
    }
    Place(bytes_table, cluster, *nearest, plan);
    Explain(model, cluster, plan);
    Advise(bytes_table, cluster, plan);
    return plan;
  }

  const Solution fastest = search.Fastest(context);
  Place(bytes_table, cluster, fastest, plan);
  LengthenSteps(bytes_table, cluster, fastest, plan);
  RETURN_IF_ERROR(CheckFit(cluster, plan));
  plan.predicted = Predict(model, cluster, plan.limits, fastest.split);
  Explain(model, cluster, plan);
  if (plan.spilled_layers > 0) {
    plan.faster = FasterUnspilled(unspilled, plan.max_unspilled_context, fastest);
  } else if (!options.context && context < model.trained_context) {
    plan.faster = FasterIfShorter(search, fastest);
  }
  return plan;
}

}  // namespace plimsoll
