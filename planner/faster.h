#ifndef PLIMSOLL_PLANNER_FASTER_H_
#define PLIMSOLL_PLANNER_FASTER_H_

#include <vector>

#include "planner/plan.h"
#include "planner/search/context_curve.h"

namespace plimsoll {

// For a plan that fits, and has its prediction: changes that were planned and are much faster.
std::vector<Advice> FindFaster(ShardBytesTable& bytes_table, ContextCurve& curve, const Plan& plan);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_FASTER_H_
