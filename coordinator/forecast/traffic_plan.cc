#include "coordinator/forecast/traffic_plan.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>

#include "base/status.h"
#include "coordinator/forecast/traffic_simulation.h"
#include "planner/advice.h"
#include "planner/core/wording.h"
#include "planner/hardware/cluster_flags.h"
#include "planner/replicas/auto_replicas.h"

namespace plimsoll {
namespace {

constexpr double kPredictedRatePrecision = 0.02;
constexpr double kCurveShares[] = {0.05, 0.2, 0.4, 0.6, 0.8, 0.9, 1};  // Of the capacity.
constexpr int kMostReplicaHalvings = 3;
// No stage is wider, so more cards than this for a replica make no request quicker.
constexpr int kCardsForQuickestReplica = 16;

// One way to deploy the model. It is never moved, since its parts refer to each other.
struct Deployable {
  TrafficPlan plan;
  PlanOptions options;                          // That gave its set.
  std::optional<TrafficSimulation> simulation;  // These two are absent if it does not fit.
  std::optional<RateSearch> search;
  bool is_quick_alone = false;
  bool keeps_up = false;
  bool meets = false;
};
using Deployables = std::vector<std::unique_ptr<Deployable>>;

class TrafficPlanner {
 public:
  TrafficPlanner(const ModelSpec& model, const PlanOptions& options, const Traffic& traffic,
                 const TrafficOptions& choices)
      : model_(model), options_(options), traffic_(traffic), choices_(choices) {}

  // The most throughput comes first. If that is too slow or too short of room, fewer and wider
  // replicas follow, and then the quickest split. Only the last may meet the load.
  absl::StatusOr<Deployables> TryWays(const Cluster& cluster) const {
    PlanOptions options = options_;
    if (choices_.chooses_objective) options.objective = Objective::kThroughput;
    if (choices_.chooses_replicas) options.replicas.reset();
    Deployables ways;
    ASSIGN_OR_RETURN(ways.emplace_back(), Try(cluster, options));
    const Deployable& first = *ways.front();
    if (!first.search) return ways;

    std::vector<PlanOptions> others;
    int count = choices_.chooses_replicas ? static_cast<int>(first.plan.set.replicas.size()) : 0;
    for (int i = 0; i < kMostReplicaHalvings && (count /= 2) > 0; ++i) {
      others.emplace_back(options).replicas = count;
    }
    if (choices_.chooses_objective) others.emplace_back(options).objective = Objective::kLatency;
    for (const PlanOptions& other : others) {
      if (ways.back()->meets || NeedsMoreCards(*ways.back())) break;
      ASSIGN_OR_RETURN(ways.emplace_back(), Try(cluster, other));
    }
    return ways;
  }

  absl::Status AdviseCards(const Cluster& cluster, TrafficPlan& plan) const {
    const Card card = CardToAdd(cluster);
    const auto flag = [&](int count) { return fmt::format("{}x{}", count, ShortName(card)); };
    const auto with = [&](int count) -> absl::StatusOr<Deployables> {
      Cluster grown = cluster;
      RETURN_IF_ERROR(AddGpus(grown, {flag(count)}));
      return TryWays(grown);
    };
    int most = kMaxDevices - static_cast<int>(cluster.devices.size());
    if (!choices_.chooses_replicas && options_.replicas) {
      most = std::min(most, 2 * kCardsForQuickestReplica * *options_.replicas);
    }
    int too_few = 0;
    int enough = std::min(GuessCards(cluster, plan), most);
    std::unique_ptr<Deployable> found;
    while (!found) {
      if (enough <= too_few) {
        plan.hints.push_back(fmt::format(
            "Even {} more of {} would not do; {}.", most, card.name,
            choices_.chooses_replicas ? "one cluster has no room for more" : "try more replicas"));
        return absl::OkStatus();
      }
      ASSIGN_OR_RETURN(Deployables ways, with(enough));
      if (ways.back()->meets) {
        found = std::move(ways.back());
      } else if (enough >= kCardsForQuickestReplica && ways.front()->search &&
                 std::ranges::none_of(ways, &Deployable::is_quick_alone)) {
        plan.hints.push_back(fmt::format(
            "More of {} would not help: even one request alone misses the limits. Try faster cards "
            "or links, a smaller model, or looser limits.",
            card.name));
        return absl::OkStatus();
      } else {
        too_few = std::exchange(enough, std::min(2 * enough, most));
      }
    }
    while (enough - too_few > 1) {
      const int middle = (too_few + enough) / 2;
      ASSIGN_OR_RETURN(Deployables ways, with(middle));
      (ways.back()->meets ? enough : too_few) = middle;
      if (enough == middle) found = std::move(ways.back());
    }
    const std::string text =
        fmt::format("Add {} x {} ({} GB), for {}", enough, card.name, card.sold_gb,
                    Counted(std::ssize(found->plan.set.replicas), "replica"));
    if (options_.accepts_gpu_flag) {
      plan.advice.push_back({text, {"--gpu", flag(enough)}});
    } else {
      plan.hints.push_back(text + ", and it meets the load.");
    }
    return absl::OkStatus();
  }

 private:
  // It cannot keep up although its pools hold a whole batch, so fewer replicas will not either.
  bool NeedsMoreCards(const Deployable& way) const {
    const Plan& plan = way.plan.set.replicas.front().plan;
    return way.is_quick_alone && !way.keeps_up &&
           StreamsHeld(plan.limits, traffic_.prompt_tokens + traffic_.max_tokens) >=
               plan.predicted.batch_streams;
  }

  // As if the rate grew with the cards.
  int GuessCards(const Cluster& cluster, const TrafficPlan& plan) const {
    if (!plan.result) return 1;
    const auto cards =
        static_cast<double>(std::ranges::count(cluster.devices, DeviceKind::kCuda, &Device::kind));
    const double lacking = cards * (traffic_.rate / plan.result->capacity - 1);
    return static_cast<int>(std::clamp<double>(std::ceil(lacking), 1, kMaxDevices));
  }

  absl::StatusOr<std::unique_ptr<Deployable>> Try(const Cluster& cluster,
                                                  PlanOptions options) const {
    auto way = std::make_unique<Deployable>();
    TrafficPlan& plan = way->plan;
    if (choices_.chooses_objective) {
      plan.chosen_flags.emplace_back("objective", ObjectiveName(options.objective));
    }
    if (choices_.chooses_replicas) {
      plan.chosen_flags.emplace_back("replicas",
                                     options.replicas ? std::to_string(*options.replicas) : "auto");
    }
    ASSIGN_OR_RETURN(plan.set, PlanReplicas(model_, cluster, options));
    const int tokens = traffic_.prompt_tokens + traffic_.max_tokens;
    if (plan.set.fits() && plan.set.context() < tokens) {
      options.context = tokens;
      plan.chosen_flags.emplace_back("context", std::to_string(tokens));
      ASSIGN_OR_RETURN(plan.set, PlanReplicas(model_, cluster, options));
    }
    way->options = options;
    if (!plan.set.fits()) return way;

    TrafficSimulation& simulation = way->simulation.emplace(model_, plan.set, traffic_);
    RateSearch& search = way->search.emplace(
        traffic_, simulation.requests(), std::bind_front(&TrafficSimulation::Serve, &simulation),
        simulation.share());
    ASSIGN_OR_RETURN(const RateTrial alone, search.Alone());
    way->is_quick_alone = alone.meets();
    if (!way->is_quick_alone) return way;
    ASSIGN_OR_RETURN(const double capacity, search.Capacity());
    way->keeps_up = traffic_.rate <= capacity;
    if (!way->keeps_up) return way;
    ASSIGN_OR_RETURN(const RateTrial asked, search.At(traffic_.rate));
    way->meets = asked.meets();
    return way;
  }

  const ModelSpec& model_;
  const PlanOptions& options_;
  const Traffic& traffic_;
  const TrafficOptions& choices_;
};

// `auto` stays where its count would divide the devices in another way than was simulated.
absl::Status PinReplicaCount(const ModelSpec& model, const Cluster& cluster, PlanOptions options,
                             TrafficPlan& plan) {
  options.replicas = static_cast<int>(plan.set.replicas.size());
  ASSIGN_OR_RETURN(const ReplicaSet counted, PlanReplicas(model, cluster, options));
  if (!counted.fits() || !std::ranges::equal(counted.replicas, plan.set.replicas, {},
                                             &PlannedReplica::devices, &PlannedReplica::devices)) {
    return absl::OkStatus();
  }
  for (auto& [name, value] : plan.chosen_flags) {
    if (name == "replicas") value = std::to_string(*options.replicas);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TrafficPlan> PlanForTraffic(const ModelSpec& model, const Cluster& cluster,
                                           const PlanOptions& options, const Traffic& traffic,
                                           const TrafficOptions& choices) {
  const int tokens = traffic.prompt_tokens + traffic.max_tokens;
  if (options.context.value_or(tokens) < tokens) {
    return InvalidArgument(
        "--prompt-tokens and --max-tokens come to {}, and the context is {}; raise --context",
        tokens, *options.context);
  }
  const TrafficPlanner planner(model, options, traffic, choices);
  ASSIGN_OR_RETURN(const Deployables ways, planner.TryWays(cluster));
  // The one that meets the load, or else the one that comes nearest.
  Deployable* best = ways.back()->meets ? ways.back().get() : ways.front().get();
  for (const auto& way : ways) {
    if (!way->search || (way.get() != best && (best->meets || !way->is_quick_alone))) continue;
    ASSIGN_OR_RETURN(way->plan.result, way->search->Finish(kPredictedRatePrecision));
    if (way->plan.result->highest_rate > best->plan.result->highest_rate) best = way.get();
  }
  if (best->search && choices.wants_curve) {
    for (const double share : kCurveShares) {
      RETURN_IF_ERROR(best->search->At(share * best->plan.result->capacity).status());
    }
    ASSIGN_OR_RETURN(best->plan.result, best->search->Finish(kPredictedRatePrecision));
  }
  TrafficPlan plan = best->plan;
  if (choices.wants_count && plan.meets() && !best->options.replicas) {
    RETURN_IF_ERROR(PinReplicaCount(model, cluster, best->options, plan));
  }
  if (!plan.meets()) RETURN_IF_ERROR(planner.AdviseCards(cluster, plan));
  return plan;
}

}  // namespace plimsoll
