// The sizes of a step and of the KV pools that a plan may choose among.
#ifndef PLIMSOLL_PLANNER_COST_STEP_LIMITS_H_
#define PLIMSOLL_PLANNER_COST_STEP_LIMITS_H_

#include <vector>

#include "model/spec.h"
#include "planner/core/options.h"
#include "planner/hardware/cluster.h"
#include "shard/shard.h"

namespace plimsoll {

// In a step, unless it is enlarged into spare memory.
inline constexpr int kUsualSequences = 64;

// The limits that a plan may have at this context, roomiest first, with the least KV pools that the
// options allow. A model fits if it fits with the last. There are several only for a model so small
// that full-size steps would outweigh it. They do not depend on the devices' memory, and the last
// does not shrink when the context grows, so that there is one edge between what fits and what does
// not.
std::vector<Limits> LimitChoices(const ModelSpec& model, const Cluster& cluster,
                                 const PlanOptions& options, int context);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_COST_STEP_LIMITS_H_
