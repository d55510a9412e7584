#ifndef PLIMSOLL_COORDINATOR_COORDINATOR_OPTIONS_H_
#define PLIMSOLL_COORDINATOR_COORDINATOR_OPTIONS_H_

#include "absl/time/time.h"
#include "planner/options.h"

namespace plimsoll {

struct CoordinatorOptions {
  PlanOptions plan;
  int wait_for = 1;        // Devices that must have joined before the first plan.
  int wait_for_spill = 0;  // CPUs for spill only, which a complete roster counts apart.
  // Those are all the devices there will be, so a first plan that does not fit, or a worker that
  // cannot load it, is the end. Otherwise the coordinator waits for more.
  bool roster_is_complete = true;
  // Other hosts may yet lend CPUs for spill, so a first plan that does not fit is not the end.
  bool spill_may_follow = false;
  int max_queue = 1024;  // Sequences that may wait.
  absl::Duration recovery_timeout = absl::Minutes(5);
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_COORDINATOR_OPTIONS_H_
