#ifndef PLIMSOLL_COORDINATOR_SCHEDULING_DEMAND_H_
#define PLIMSOLL_COORDINATOR_SCHEDULING_DEMAND_H_

namespace plimsoll {

// What the epoch machine must know of the requests, to choose its moment for changing the plan.
struct Demand {
  int context = 0;  // The longest that a request in progress may become; 0 if there is none.
  bool has_steps_in_flight = false;
  bool has_outgrown = false;  // A request waits for a longer context.
  bool is_draining = false;   // No more will come.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SCHEDULING_DEMAND_H_
