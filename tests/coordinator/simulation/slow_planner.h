// The real planner as the simulation has it: late in simulated time, and quick in real time.
#ifndef PLIMSOLL_TESTS_COORDINATOR_SIMULATION_SLOW_PLANNER_H_
#define PLIMSOLL_TESTS_COORDINATOR_SIMULATION_SLOW_PLANNER_H_

#include <deque>
#include <map>
#include <random>
#include <string>
#include <utility>

#include "fmt/format.h"
#include "planner/make_plan.h"
#include "tests/coordinator/simulation/world.h"

namespace plimsoll::simulation {

// MakePlan is pure, and would take most of the time, since schedules keep asking it the same
// questions. The key has all that varies between them; there is one model.
inline absl::StatusOr<Plan> RememberedPlan(const ModelSpec& model, const Cluster& cluster,
                                           const PlanOptions& options) {
  static std::map<std::string, absl::StatusOr<Plan>> plans;
  std::string key =
      fmt::format("{} {} {} {} {} {}", options.context.value_or(0), options.promised_context,
                  options.concurrency, StagesName(options.stage_widths),
                  SpeculationName(options.speculation), options.draft_tokens.value_or(0));
  for (const Device& device : cluster.devices) {
    const Host& host = cluster.hosts[device.host];
    key += fmt::format("; {} {} {}", host.name, host.free_bytes, device.free_bytes);
  }
  if (const auto known = plans.find(key); known != plans.end()) return known->second;
  return plans[key] = MakePlan(model, cluster, options);
}

// Answers queries in turn, each some time after it was asked. Stale ones are answered too.
class SlowPlanner {
 public:
  // In a third of the schedules it takes no time.
  explicit SlowPlanner(uint64_t seed) : random_(~seed), longest_ms_(kLongestPlanMs[seed % 3]) {}

  void Ask(PlanQuery query, World& world) {
    const auto delay = static_cast<Ms>(random_() % (longest_ms_ + 1));
    queries_.emplace_back(world.now + delay, std::move(query));
    Act(world);
  }

  void Act(World& world) {
    while (!queries_.empty() && queries_.front().first <= world.now) {
      PlanAnswer answer = queries_.front().second.Answer();
      queries_.pop_front();
      world.coordinator->OnPlanned(std::move(answer));
    }
  }

  void Clear() { queries_.clear(); }
  bool is_busy() const { return !queries_.empty(); }

 private:
  static constexpr Ms kLongestPlanMs[] = {0, 300, 3500};

  std::mt19937_64 random_;
  const Ms longest_ms_;
  std::deque<std::pair<Ms, PlanQuery>> queries_;  // With when each is due.
};

}  // namespace plimsoll::simulation

#endif  // PLIMSOLL_TESTS_COORDINATOR_SIMULATION_SLOW_PLANNER_H_
