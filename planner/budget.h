// What a plan must allow for besides the model: step sizes, libraries and the reserve.
#ifndef PLIMSOLL_PLANNER_BUDGET_H_
#define PLIMSOLL_PLANNER_BUDGET_H_

#include <cstdint>
#include <vector>

#include "model/spec.h"
#include "planner/cluster.h"
#include "planner/layout_parts.h"
#include "planner/options.h"
#include "planner/shard.h"

namespace plimsoll {

// The limits that a plan may have at this context, roomiest first. A model fits if it fits with the
// last. There are several only for a model so small that full-size steps would outweigh it, and for
// throughput with windowed layers. They do not depend on the devices' memory, and the last does not
// shrink when the context grows, so that there is one edge between what fits and what does not.
std::vector<Limits> LimitChoices(const ModelSpec& model, const Cluster& cluster,
                                 const PlanOptions& options, int context);

int64_t ReserveBytes(const Device& device, const PlanOptions& options);

// The part of the runtime that a device pays whatever it holds.
int64_t ContextBytes(const Device& device);

// What libraries take on a device that holds `layers` layers in this role, the context included.
// On a spill CPU, the RAM of its host's worker processes.
int64_t RuntimeBytes(const Cluster& cluster, const Device& device, const Role& role, int layers);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_BUDGET_H_
