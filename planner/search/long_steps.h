#ifndef PLIMSOLL_PLANNER_SEARCH_LONG_STEPS_H_
#define PLIMSOLL_PLANNER_SEARCH_LONG_STEPS_H_

#include <vector>

#include "model/spec.h"
#include "planner/hardware/cluster.h"
#include "planner/search/search.h"

namespace plimsoll {

// The solution's limits with longer steps, longest first, for the plan to take if it has memory to
// spare. A GPU unpacks every weight once in a step of a prompt, so longer steps read it faster.
// There are none for a pipeline, whose stages overlap by steps, or where other streams would wait
// too long behind one.
std::vector<Limits> LongerSteps(const ModelSpec& model, const Cluster& cluster,
                                const Solution& solution);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_SEARCH_LONG_STEPS_H_
