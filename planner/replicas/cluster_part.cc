#include <algorithm>
#include <map>

#include "planner/core/constants.h"
#include "planner/cost/host_ram.h"
#include "planner/replicas.h"

namespace plimsoll {
namespace {

// Some of a host's devices.
struct HostTally {
  int64_t cpu_bytes = 0;
  int64_t process_bytes = 0;  // The RAM that their workers take beside any shard.

  void Add(const Device& device) {
    const bool is_cpu = device.kind == DeviceKind::kCpu;
    if (is_cpu) cpu_bytes += device.free_bytes;
    process_bytes += is_cpu ? kCpuWorkerHostBytes : kGpuWorkerHostBytes;
  }
};

// What all workers and the coordinator leave goes to the parts in proportion to their CPU devices.
// Each part also gets the RAM of its own workers, since its plan is charged for those again.
void TakeShareOfRam(const HostTally& own, const HostTally& all, const PlanOptions& options,
                    Host& host) {
  const int64_t shared = std::max<int64_t>(
      0, HostRamBytes(host) - CoordinatorBytes(host, options) - all.process_bytes);
  const double share = static_cast<double>(own.cpu_bytes) / static_cast<double>(all.cpu_bytes);
  const auto bytes = static_cast<int64_t>(share * static_cast<double>(shared)) + own.process_bytes;
  if (host.free_bytes > 0) host.free_bytes = std::min(host.free_bytes, bytes);
  if (HostRamBytes(host) == 0) return;
  host.memory_bytes = bytes;
  host.runs_coordinator = false;
}

}  // namespace

Cluster PartOfCluster(const Cluster& cluster, const std::vector<int>& devices,
                      const PlanOptions& options) {
  if (devices.size() == cluster.devices.size()) return cluster;
  Cluster part{.network = cluster.network, .notes = cluster.notes};
  std::map<int, HostTally> own;  // By index into the whole cluster's hosts.
  for (const int index : devices) own[cluster.devices[index].host].Add(cluster.devices[index]);
  for (const auto& [host, tally] : own) {
    Host& copy = part.hosts.emplace_back(cluster.hosts[host]);
    if (tally.cpu_bytes == 0) continue;
    HostTally all;
    for (const Device& device : cluster.devices) {
      if (device.host == host) all.Add(device);
    }
    if (all.process_bytes > tally.process_bytes) TakeShareOfRam(tally, all, options, copy);
  }
  for (const int index : devices) {
    Device& device = part.devices.emplace_back(cluster.devices[index]);
    device.host = static_cast<int>(std::distance(own.begin(), own.find(device.host)));
  }
  return part;
}

std::vector<int64_t> HostMemoryBytes(const ReplicaSet& set, const Cluster& cluster) {
  std::vector<int64_t> bytes(cluster.hosts.size());
  for (const PlannedReplica& replica : set.replicas) {
    std::map<int, int> hosts;  // From the part's numbers to the cluster's.
    for (size_t i = 0; i < replica.devices.size(); ++i) {
      hosts[replica.cluster.devices[i].host] = cluster.devices[replica.devices[i]].host;
    }
    for (const auto& [own, whole] : hosts) bytes[whole] += replica.plan.host_memory_bytes[own];
  }
  return bytes;
}

std::vector<int> DevicesOutside(const ReplicaSet& set, const Cluster& cluster) {
  std::vector<bool> is_inside(cluster.devices.size());
  for (const PlannedReplica& replica : set.replicas) {
    for (const int index : replica.devices) is_inside[index] = true;
  }
  std::vector<int> outside;
  for (int index = 0; index < std::ssize(is_inside); ++index) {
    if (!is_inside[index]) outside.push_back(index);
  }
  return outside;
}

}  // namespace plimsoll
