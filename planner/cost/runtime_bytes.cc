#include "planner/cost/runtime_bytes.h"

#include <algorithm>

#include "planner/core/constants.h"

namespace plimsoll {
namespace {

int64_t LinkBytes(const Cluster& cluster, const Device& device, const Role& role) {
  const int groups = role.width > 1 ? 1 : 0;
  const int edges = role.leads ? !role.first_stage + !role.last_stage : 0;
  if (groups + edges == 0) return 0;
  if (device.link_bytes) return *device.link_bytes;
  const bool nvlink = cluster.hosts[device.host].link.name.starts_with("nvlink");
  return kNcclKernelsBytes + groups * (nvlink ? kNvLinkGroupBytes : kPcieGroupBytes) +
         edges * (nvlink ? kNvLinkEdgeBytes : kPcieEdgeBytes);
}

// The RAM that a spill CPU may use is also that of its host's other workers.
int64_t WorkerProcessBytes(const Cluster& cluster, int host) {
  const int64_t gpus = std::ranges::count_if(cluster.devices, [&](const Device& device) {
    return device.host == host && device.kind == DeviceKind::kCuda;
  });
  return gpus * kGpuWorkerHostBytes + kCpuWorkerHostBytes;
}

}  // namespace

int64_t ReserveBytes(const Device& device, const PlanOptions& options) {
  if (options.reserve_bytes) return *options.reserve_bytes;
  if (device.kind == DeviceKind::kCpu) return 0;
  return device.has_display ? kDisplayReserveBytes : kDefaultReserveBytes;
}

int64_t ContextBytes(const Device& device) {
  if (device.kind == DeviceKind::kCpu) return 0;
  return device.context_bytes.value_or(ArchitectureOf(device.compute_capability).context_mib *
                                       kMiB);
}

int64_t RuntimeBytes(const Cluster& cluster, const Device& device, const Role& role, int layers) {
  if (device.spill_only) return WorkerProcessBytes(cluster, device.host);
  if (device.kind == DeviceKind::kCpu) return 0;
  return ContextBytes(device) + kWarmUpBytes + layers * kGraphsBytesPerLayer +
         LinkBytes(cluster, device, role);
}

}  // namespace plimsoll
