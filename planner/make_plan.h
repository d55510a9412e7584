// The planner's entry point.
#ifndef PLIMSOLL_PLANNER_MAKE_PLAN_H_
#define PLIMSOLL_PLANNER_MAKE_PLAN_H_

#include "absl/status/statusor.h"
#include "model/spec.h"
#include "planner/core/options.h"
#include "planner/hardware/cluster.h"
#include "planner/plan.h"

namespace plimsoll {

// Pure and deterministic. A model that does not fit is a plan with `fits` false; an error means
// that the options make no sense for this model or cluster.
absl::StatusOr<Plan> MakePlan(const ModelSpec& model, const Cluster& cluster,
                              const PlanOptions& options);

// The plan's options and limits on another split, with its shards laid out. MovePlan then checks
// that they fit, and predicts their speed.
Plan WithSplit(const ModelSpec& model, const Cluster& cluster, Plan plan, const Split& split);

// The errors of MakePlan that take no search to find.
absl::Status CheckPlanInputs(const ModelSpec& model, const Cluster& cluster,
                             const PlanOptions& options);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_MAKE_PLAN_H_
