#include "planner/cost/host_ram.h"

#include <algorithm>
#include <vector>

#include "planner/core/constants.h"
#include "planner/cost/runtime_bytes.h"
#include "shard/layout.h"

namespace plimsoll {

int64_t HostRamBytes(const Host& host) {
  return host.free_is_measured ? host.free_bytes : host.memory_bytes;
}

int64_t HostReserveBytes(int64_t ram_bytes, const PlanOptions& options) {
  if (options.reserve_bytes || ram_bytes == 0) return 0;
  return std::clamp(ram_bytes / kHostRamPerReserve, kLeastHostReserveBytes, kMostHostReserveBytes);
}

int64_t CoordinatorBytes(const Host& host, const PlanOptions& options) {
  return host.runs_coordinator ? options.coordinator_bytes : 0;
}

int64_t KeptBytes(const Cluster& cluster, const Device& device, const PlanOptions& options) {
  const int64_t asked = ReserveBytes(device, options);
  const Host& host = cluster.hosts[device.host];
  const int64_t ram = HostRamBytes(host);
  if (device.kind != DeviceKind::kCpu || ram == 0) return asked;
  int64_t room = ram - HostReserveBytes(ram, options) - CoordinatorBytes(host, options);
  int64_t all_cpus_bytes = 0;
  for (const Device& other : cluster.devices) {
    if (other.host != device.host) continue;
    const bool is_cpu = other.kind == DeviceKind::kCpu;
    if (is_cpu) all_cpus_bytes += other.free_bytes;
    // A spill CPU has these in its runtime.
    if (!device.spill_only) room -= is_cpu ? kCpuWorkerHostBytes : kGpuWorkerHostBytes;
  }
  if (all_cpus_bytes <= std::max<int64_t>(room, 0)) return asked;
  const double part = static_cast<double>(std::max<int64_t>(room, 0)) / all_cpus_bytes;
  return asked + device.free_bytes - static_cast<int64_t>(part * device.free_bytes);
}

std::vector<int64_t> LentRamBytes(const Cluster& cluster, const PlanOptions& options) {
  std::vector<int64_t> bytes(cluster.hosts.size());
  for (const Device& device : cluster.devices) {
    if (!device.spill_only || !options.spill) continue;
    const int64_t kept =
        KeptBytes(cluster, device, options) + RuntimeBytes(cluster, device, {}, 0, {});
    bytes[device.host] += std::max<int64_t>(0, device.free_bytes - kept);
  }
  return bytes;
}

bool KvTakesHalfOfRamAtMost(const ModelSpec& model, const Cluster& cluster, const Split& split,
                            const Limits& limits) {
  std::vector<int64_t> kv_bytes(cluster.hosts.size());
  for (const StageSplit& stage : split) {
    if (cluster.devices[stage.devices.front()].kind != DeviceKind::kCpu) continue;
    for (const Shard& shard :
         SplitGranularity(model).Shards(DeviceKind::kCpu, stage.layers, stage.shares)) {
      const int index = cluster.devices[stage.devices[shard.rank]].host;
      const Host& host = cluster.hosts[index];
      const int64_t ram = host.free_bytes > 0 ? host.free_bytes : host.memory_bytes;
      kv_bytes[index] += LayOutShard(model, shard, limits).kv_bytes;
      if (ram > 0 && kv_bytes[index] > ram / 2) return false;
    }
  }
  return true;
}

}  // namespace plimsoll
