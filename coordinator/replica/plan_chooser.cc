#include "coordinator/replica/plan_chooser.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "fmt/core.h"
#include "planner/move_plan.h"
#include "planner/prediction.h"
#include "proto/shard_spec.h"

namespace plimsoll {
namespace {

constexpr double kWorthwhileGain = 1.1;
constexpr int kVacant = -1;

// The unused device that is most like the one in that seat of `base`, and has room for its shard.
int FindStandIn(const Assignment& base, const Assignment::Seat& seat,
                const WorkersSnapshot& workers, const std::vector<int>& taken) {
  const Cluster& cluster = workers.cluster;
  const Placement& placement = base.PlacementOf(seat);
  const Device& former = base.cluster.devices[placement.device];
  const std::string& host = base.cluster.hosts[former.host].name;
  std::vector<int> spares;
  for (int index = 0; index < std::ssize(workers.ids); ++index) {
    const Device& device = cluster.devices[index];
    if (std::ranges::count(taken, index) == 0 && device.kind == former.kind &&
        device.spill_only == former.spill_only &&
        device.free_bytes >= placement.total_bytes() + placement.reserve_bytes) {
      spares.push_back(index);
    }
  }
  if (spares.empty()) return kVacant;
  return std::ranges::max(spares, {}, [&](int index) {
    const Device& device = cluster.devices[index];
    return std::tuple(workers.ids[index] == seat.worker, cluster.hosts[device.host].name == host,
                      device.bandwidth_bytes_per_second);
  });
}

}  // namespace

PlanChooser::PlanChooser(const ModelSpec& model, PlanOptions options, uint64_t incarnation,
                         PlanSearch search)
    : model_(&model), options_(std::move(options)), incarnation_(incarnation), search_(search) {}

// The planner keeps as much of the earlier context as fits at the concurrency that was asked for.
// Only if that is not all of it is there anything to trade.
absl::StatusOr<Assignment> PlanChooser::Best(const WorkersSnapshot& workers) const {
  absl::StatusOr<Assignment> made = Make(workers, options_);
  if (!made.ok() || options_.concurrency == 1) return made;
  const int context = made->plan.fits ? made->plan.limits.context : 0;
  if (context >= longest_context_) return made;
  std::optional<Assignment> longer = LowerConcurrency(workers, context);
  if (!longer) return made;
  longer->plan.options.context = options_.context;
  if (!options_.context) longer->plan.context_cause = ContextCause::kPromised;
  longer->plan.context_reason = "as much of the earlier context as fits";
  return *std::move(longer);
}

// Once a plan has served, forced stages that do not fit give way.
absl::StatusOr<Assignment> PlanChooser::Make(const WorkersSnapshot& workers,
                                             PlanOptions options) const {
  if (stop_.stop_requested()) return absl::CancelledError("the plan is no longer wanted");
  options.promised_context = longest_context_;
  absl::StatusOr<Plan> plan = search_(*model_, workers.cluster, options);
  if (longest_context_ == 0 || options.stage_widths.empty() || (plan.ok() && plan->fits)) {
    if (!plan.ok()) return plan.status();
    return Assignment::Of(*std::move(plan), workers);
  }
  options.stage_widths.clear();
  return Make(workers, options);
}

// Requests were accepted for the longest context so far. With less concurrency they only take
// turns, where with less context they could not finish. Absent if none over `to_beat` fits.
std::optional<Assignment> PlanChooser::LowerConcurrency(const WorkersSnapshot& workers,
                                                        int to_beat) const {
  PlanOptions options = options_;
  options.context = longest_context_;
  options.concurrency = 1;
  absl::StatusOr<Assignment> alone = Make(workers, options);
  if (!alone.ok()) return std::nullopt;
  const int most_tokens = alone->plan.max_context;
  if (!alone->plan.fits) {
    if (options_.context || most_tokens <= to_beat) return std::nullopt;
    options.context = most_tokens;
  } else {
    options.concurrency = std::clamp(most_tokens / longest_context_, 1, options_.concurrency);
    if (options.concurrency == 1) return *std::move(alone);
  }
  for (; options.concurrency > 0; options.concurrency /= 2) {
    absl::StatusOr<Assignment> made = Make(workers, options);
    if (made.ok() && made->plan.fits) return *std::move(made);
  }
  return std::nullopt;
}

absl::StatusOr<Assignment> PlanChooser::Choose(const WorkersSnapshot& workers) const {
  absl::StatusOr<Assignment> best = Best(workers);
  if (!best.ok() || !last_loaded_) return best;
  std::optional<Reseated> chosen;
  for (const Assignment* base : {&std::as_const(*best), last_loaded_.get()}) {
    std::optional<Reseated> candidate = Reseat(*base, workers);
    if (!candidate || Improves(*best, candidate->assignment)) continue;
    if (!chosen || candidate->kept_bytes > chosen->kept_bytes) chosen = std::move(candidate);
  }
  if (chosen) return std::move(chosen->assignment);
  return best;
}

bool PlanChooser::Improves(const Assignment& candidate, const Assignment& current) const {
  const Plan& ours = candidate.plan;
  const Plan& theirs = current.plan;
  const int context = ours.limits.context;
  if (!ours.fits || context < theirs.limits.context) return false;
  // Free memory wavers, so a little more context counts only if requests were promised it.
  if (context > kWorthwhileGain * theirs.limits.context ||
      std::min(context, longest_context_) > theirs.limits.context) {
    return true;
  }
  if (ours.options.concurrency != theirs.options.concurrency) {
    return ours.options.concurrency > theirs.options.concurrency;
  }
  if (ours.options.stage_widths != theirs.options.stage_widths) {
    return !ours.options.stage_widths.empty();
  }
  return options_.objective == Objective::kLatency
             ? kWorthwhileGain * ours.predicted.request_seconds < theirs.predicted.request_seconds
             : ours.predicted.batch_tokens_per_second >
                   kWorthwhileGain * theirs.predicted.batch_tokens_per_second;
}

Assignment PlanChooser::WithRatesOf(const Cluster& newer, Assignment assignment) const {
  Cluster& cluster = assignment.cluster;
  bool has_changed = false;
  for (Device& device : cluster.devices) {
    const auto same = std::ranges::find_if(newer.devices, [&](const Device& other) {
      return other.name == device.name &&
             newer.hosts[other.host].name == cluster.hosts[device.host].name;
    });
    if (same == newer.devices.end() || same->rates == device.rates) continue;
    device.rates = same->rates;
    has_changed = true;
  }
  Plan& plan = assignment.plan;
  if (has_changed)
    plan.predicted = Predict(*model_, cluster, plan.options, plan.limits, SplitOf(plan));
  return assignment;
}

std::string PlanChooser::ShardKey(const Assignment& assignment,
                                  const Assignment::Seat& seat) const {
  v1::Load essence;
  ToProto(assignment.PlacementOf(seat).shard, essence.mutable_shard());
  ToProto(assignment.plan.limits, essence.mutable_limits());
  return fmt::format("{:016x}", incarnation_) + essence.SerializeAsString();
}

void PlanChooser::NoteLoading(const Assignment& assignment) {
  last_loaded_ = std::make_shared<const Assignment>(assignment);
}

void PlanChooser::NoteServing(const Assignment& assignment) {
  longest_context_ = std::max(longest_context_, assignment.plan.limits.context);
}

// The shards of `base`, each with the worker that holds it, or else with a stand-in. Absent if
// nobody holds any, or one finds no room.
std::optional<PlanChooser::Reseated> PlanChooser::Reseat(const Assignment& base,
                                                         const WorkersSnapshot& workers) const {
  std::vector<int> devices;  // [seats] Indices into `workers`.
  int64_t kept_bytes = 0;
  for (const Assignment::Seat& seat : base.seats) {
    const std::vector<std::string>& keys = workers.shard_keys;
    const auto held = std::ranges::find(keys, ShardKey(base, seat));
    const bool is_held = held != keys.end();
    devices.push_back(is_held ? static_cast<int>(held - keys.begin()) : kVacant);
    if (is_held)
      kept_bytes += base.PlacementOf(seat).arena_bytes() + base.PlacementOf(seat).host_bytes;
  }
  if (kept_bytes == 0) return std::nullopt;

  Assignment moved{.cluster = workers.cluster, .seats = base.seats};
  for (size_t i = 0; i < devices.size(); ++i) {
    if (devices[i] == kVacant) {
      devices[i] = FindStandIn(base, base.seats[i], workers, devices);
    }
    if (devices[i] == kVacant) return std::nullopt;
    moved.seats[i].worker = workers.ids[devices[i]];
  }
  std::optional<Plan> plan = MovePlan(*model_, base.plan, moved.cluster, devices);
  if (!plan) return std::nullopt;
  moved.plan = *std::move(plan);
  return Reseated{std::move(moved), kept_bytes};
}

PlanAnswer PlanQuery::Answer() const {
  return {number, goal == Goal::kBest ? chooser.Best(workers) : chooser.Choose(workers)};
}

}  // namespace plimsoll
