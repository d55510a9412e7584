// The memory that a plan allows for beside the arena: libraries, graphs and the reserve.
#ifndef PLIMSOLL_PLANNER_COST_RUNTIME_BYTES_H_
#define PLIMSOLL_PLANNER_COST_RUNTIME_BYTES_H_

#include <cstdint>
#include <vector>

#include "model/spec.h"
#include "planner/core/options.h"
#include "planner/hardware/cluster.h"
#include "shard/layout_parts.h"
#include "shard/shard.h"

namespace plimsoll {

int64_t ReserveBytes(const Device& device, const PlanOptions& options);

// The part of the runtime that a device pays whatever it holds.
int64_t ContextBytes(const Device& device);

// The part that a GPU's worker takes after it has allocated its shard, graphs above all.
int64_t WarmUpBytes(int driver_cuda_version, const Role& role, int layers, const Limits& limits);

// What a card's driver takes of it to reach so much pinned host RAM.
int64_t PinningBytes(int64_t host_bytes);

// What libraries take on a device that holds `layers` layers in this role, the context included.
// On a spill CPU, the RAM of its host's worker processes.
int64_t RuntimeBytes(const Cluster& cluster, const Device& device, const Role& role, int layers,
                     const Limits& limits);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_COST_RUNTIME_BYTES_H_
