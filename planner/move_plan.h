#ifndef PLIMSOLL_PLANNER_MOVE_PLAN_H_
#define PLIMSOLL_PLANNER_MOVE_PLAN_H_

#include <optional>
#include <vector>

#include "model/spec.h"
#include "planner/hardware/cluster.h"
#include "planner/plan.h"

namespace plimsoll {

// The shards and limits of a plan that fits, on other devices: Placements()[i] goes to
// cluster.devices[devices[i]]. Absent if one of those is of another kind, or too small.
std::optional<Plan> MovePlan(const ModelSpec& model, const Plan& plan, const Cluster& cluster,
                             const std::vector<int>& devices);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_MOVE_PLAN_H_
