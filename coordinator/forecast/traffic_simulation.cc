#include "coordinator/forecast/traffic_simulation.h"

#include <algorithm>
#include <deque>
#include <limits>

#include "base/status.h"
#include "planner/replicas/auto_replicas.h"

namespace plimsoll {
namespace {

constexpr size_t kMostSimulatedReplicas = 4;
constexpr int kFewestSimulatedRequests = 200;
constexpr int kFillings = 4;
// A trial takes about a second for a million generated tokens.
constexpr int kUsualTrialTokens = 400'000;
constexpr double kNever = std::numeric_limits<double>::infinity();

// One replica during one trial.
class SimulatedReplica {
 public:
  SimulatedReplica(const Plan& plan, StepPrices& prices)
      : prices_(&prices), stage_free_at_(plan.stages.size()) {
    scheduler_.Restart(plan.limits, static_cast<int>(plan.stages.size()));
  }

  int load() const { return scheduler_.running() + scheduler_.waiting(); }
  double next_step_end() const { return step_ends_.empty() ? kNever : step_ends_.front(); }

  void Add(int request, const Traffic& traffic, double now) {
    scheduler_.Add(request, std::vector<int32_t>(traffic.prompt_tokens, request),
                   traffic.max_tokens, /*score_prompt=*/false);
    SendSteps(now);
  }

  void FinishStep(int prompt_tokens, std::vector<RequestTimes>& times) {
    const double now = step_ends_.front();
    step_ends_.pop_front();
    sampled_.resize(scheduler_.expected_samples().value_or(0));
    for (const Outcome& outcome : scheduler_.Complete(sampled_)) {
      if (outcome.position == prompt_tokens) times[outcome.id].first_token = now;
      if (outcome.last) times[outcome.id].last_token = now;
    }
    SendSteps(now);
  }

 private:
  // A stage begins a step when it has finished the one before, and the stage before has this one.
  void SendSteps(double now) {
    for (auto runs = scheduler_.Schedule(); !runs.empty(); runs = scheduler_.Schedule()) {
      const std::vector<double> seconds = prices_->StageSeconds(runs);
      double end = now;
      for (size_t stage = 0; stage < seconds.size(); ++stage) {
        end = stage_free_at_[stage] = std::max(end, stage_free_at_[stage]) + seconds[stage];
      }
      step_ends_.push_back(end);
    }
  }

  StepPrices* prices_;
  Scheduler scheduler_;
  std::vector<double> stage_free_at_;
  std::deque<double> step_ends_;  // Of those in flight.
  std::vector<int32_t> sampled_;
};

}  // namespace

TrafficSimulation::TrafficSimulation(const ModelSpec& model, const ReplicaSet& set,
                                     const Traffic& traffic)
    : traffic_(traffic) {
  const auto speed = [](const PlannedReplica* replica) {
    return replica->plan.predicted.batch_tokens_per_second;
  };
  std::vector<const PlannedReplica*> by_speed;
  double all_speed = 0;
  for (const PlannedReplica& replica : set.replicas) {
    by_speed.push_back(&replica);
    all_speed += speed(&replica);
  }
  std::ranges::stable_sort(by_speed, {}, speed);
  const size_t count = std::min(by_speed.size(), kMostSimulatedReplicas);
  double own_speed = 0;
  for (size_t i = 0; i < count; ++i) {
    const PlannedReplica* replica = by_speed[(2 * i + 1) * by_speed.size() / (2 * count)];
    plans_.push_back(&replica->plan);
    prices_.emplace_back(model, *replica);
    own_speed += speed(replica);
    at_once_ += StreamsHeld(replica->plan.limits, traffic.prompt_tokens + traffic.max_tokens);
  }
  if (count < by_speed.size()) share_ = own_speed / all_speed;
  const int wanted = std::max(kFewestSimulatedRequests, kFillings * at_once_);
  const int least = std::max(kFewestSimulatedRequests / 10, kLeastTrialFillings * at_once_);
  requests_ = traffic.requests.value_or(
      std::clamp(kUsualTrialTokens / (traffic.max_tokens + traffic.prompt_tokens / kPageTokens),
                 least, wanted));
}

absl::StatusOr<std::vector<RequestTimes>> TrafficSimulation::Serve(
    const std::vector<double>& arrivals) {
  std::deque<SimulatedReplica> replicas;
  for (size_t i = 0; i < plans_.size(); ++i) replicas.emplace_back(*plans_[i], prices_[i]);
  std::vector<RequestTimes> times(arrivals.size());
  for (int next = 0;;) {
    SimulatedReplica& soonest =
        *std::ranges::min_element(replicas, {}, &SimulatedReplica::next_step_end);
    if (next < std::ssize(arrivals) && arrivals[next] <= soonest.next_step_end()) {
      times[next].arrival = arrivals[next];
      // From the end, so that the fastest wins a tie.
      std::ranges::min_element(replicas.rbegin(), replicas.rend(), {}, &SimulatedReplica::load)
          ->Add(next, traffic_, arrivals[next]);
      ++next;
    } else if (soonest.next_step_end() != kNever) {
      soonest.FinishStep(traffic_.prompt_tokens, times);
    } else {
      break;
    }
  }
  for (const SimulatedReplica& replica : replicas) {
    if (replica.load() > 0) return Internal("{} simulated requests never ran", replica.load());
  }
  return times;
}

}  // namespace plimsoll
