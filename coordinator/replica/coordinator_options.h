#ifndef PLIMSOLL_COORDINATOR_REPLICA_COORDINATOR_OPTIONS_H_
#define PLIMSOLL_COORDINATOR_REPLICA_COORDINATOR_OPTIONS_H_

#include <functional>
#include <optional>

#include "absl/time/time.h"
#include "planner/make_plan.h"

namespace plimsoll {

// MakePlan, or a function that gives answers as good.
using PlanSearch = std::function<decltype(MakePlan)>;

// How one model is served.
struct CoordinatorOptions {
  PlanOptions plan;
  int wait_for = 1;        // Devices that must have joined before the first plan.
  int wait_for_spill = 0;  // CPUs for spill only, which a complete roster counts apart.
  // Set when no devices will join beyond `wait_for`. A first plan that does not fit, or a worker
  // that cannot load it, is then fatal. Otherwise the coordinator waits for more devices.
  bool roster_is_complete = true;
  // Other hosts may yet lend CPUs for spill, so a first plan that does not fit is not the end.
  bool spill_may_follow = false;
  int max_queue = 1024;  // Sequences that may wait.
  // For a request to start. Only time for which a plan is serving counts.
  absl::Duration queue_timeout = absl::Minutes(10);
  absl::Duration recovery_timeout = absl::Minutes(5);
  PlanSearch search = MakePlan;
  // A failure to deploy it is its own, and does not end the coordinator.
  bool is_optional = false;
  // If set, it loads when a request comes, and leaves when it has had none for this long.
  std::optional<absl::Duration> idle_timeout;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_REPLICA_COORDINATOR_OPTIONS_H_
