#include "planner/plan.h"

#include <algorithm>

#include "planner/cost/host_ram.h"

namespace plimsoll {

std::vector<const Placement*> Plan::Placements() const {
  std::vector<const Placement*> placements;
  for (const Stage& stage : stages) {
    for (const Placement& placement : stage.ranks) placements.push_back(&placement);
  }
  return placements;
}

int64_t Plan::OffloadedBytes() const {
  int64_t bytes = 0;
  for (const Placement* placement : Placements()) bytes += placement->host_weight_bytes;
  return bytes;
}

bool HostsHoldOffloads(const Cluster& cluster, const Plan& plan) {
  std::vector<int64_t> left = LentRamBytes(cluster, plan.options);
  for (const Placement* placement : plan.Placements()) {
    if ((left[cluster.devices[placement->device].host] -= placement->host_bytes) < 0) return false;
  }
  return true;
}

std::vector<int64_t> BorrowedBytes(const Cluster& cluster, const Plan& plan) {
  std::vector<int64_t> owed(cluster.hosts.size());
  for (const Placement* placement : plan.Placements()) {
    owed[cluster.devices[placement->device].host] += placement->host_bytes;
  }
  std::vector<int64_t> bytes;
  for (const Device& device : cluster.devices) {
    bytes.push_back(device.spill_only ? std::min(owed[device.host], device.free_bytes) : 0);
    owed[device.host] -= bytes.back();
  }
  return bytes;
}

Split SplitOf(const Plan& plan) {
  Split split;
  for (const Stage& stage : plan.stages) {
    split.push_back({.layers = stage.ranks.front().shard.layers});
    for (const Placement& placement : stage.ranks) {
      split.back().devices.push_back(placement.device);
      split.back().shares.push_back(placement.share);
      const Offload& offload = placement.shard.offload;
      if (!offload.empty()) split.back().offloads.push_back(offload);
    }
  }
  return split;
}

}  // namespace plimsoll
