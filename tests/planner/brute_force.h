// A reference for the search that shares none of it: every order of every subset of the devices,
// cut into stages in every way, with every partition, each laid out as a worker would.
#ifndef PLIMSOLL_TESTS_PLANNER_BRUTE_FORCE_H_
#define PLIMSOLL_TESTS_PLANNER_BRUTE_FORCE_H_

#include <optional>

#include "planner/cost/speed.h"
#include "planner/plan.h"

namespace plimsoll {

// The least time for `workload` among the splits that fit; absent if none does.
std::optional<double> BruteForceSeconds(const ModelSpec& model, const Cluster& cluster,
                                        const PlanOptions& options, const Limits& limits,
                                        const Workload& workload);

}  // namespace plimsoll

#endif  // PLIMSOLL_TESTS_PLANNER_BRUTE_FORCE_H_
