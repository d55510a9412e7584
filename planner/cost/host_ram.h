// How a host's RAM is divided among its reserve, the coordinator and its workers.
#ifndef PLIMSOLL_PLANNER_COST_HOST_RAM_H_
#define PLIMSOLL_PLANNER_COST_HOST_RAM_H_

#include <cstdint>
#include <vector>

#include "planner/core/options.h"
#include "planner/cost/split.h"
#include "planner/hardware/cluster.h"

namespace plimsoll {

// What is free on a live host with a CPU device, and otherwise all that it has; 0 when unknown.
int64_t HostRamBytes(const Host& host);

// Of that RAM. --reserve replaces it.
int64_t HostReserveBytes(int64_t ram_bytes, const PlanOptions& options);

int64_t CoordinatorBytes(const Host& host, const PlanOptions& options);

// What a plan may not take of a device's free memory. On a CPU that includes its part of the host's
// reserve, of the coordinator and of the workers' processes, unless a limit leaves them room
// anyway.
int64_t KeptBytes(const Cluster& cluster, const Device& device, const PlanOptions& options);

// For each host, the RAM that its GPUs' shards may take together. None without --spill.
std::vector<int64_t> LentRamBytes(const Cluster& cluster, const PlanOptions& options);

// Whether the KV of a split's CPU stages takes at most half of each host's free RAM. A plan goes
// past that only for sizes that the user gave.
bool KvTakesHalfOfRamAtMost(const ModelSpec& model, const Cluster& cluster, const Split& split,
                            const Limits& limits);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_COST_HOST_RAM_H_
