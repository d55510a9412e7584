#include "planner/cost/runtime_bytes.h"

#include <algorithm>
#include <cmath>

#include "kernels/cuda/graph_footprint.h"
#include "planner/core/constants.h"

namespace plimsoll {
namespace {

int64_t NcclKernelsBytes(const Device& device) {
  constexpr double kMostMultiprocessors = 192;
  const GpuArchitecture& architecture = ArchitectureOf(device.compute_capability);
  // A described card has only its rate to show its size.
  const double multiprocessors =
      std::min(device.operations_per_second / architecture.operations_per_second_per_multiprocessor,
               kMostMultiprocessors);
  return architecture.nccl_code_mib * kMiB +
         std::lround(multiprocessors) * architecture.nccl_stack_kib_per_multiprocessor * kKiB;
}

int64_t LinkBytes(const Cluster& cluster, const Device& device, const Role& role) {
  const int groups = role.width > 1 ? 1 : 0;
  const int edges = role.leads ? !role.first_stage + !role.last_stage : 0;
  if (groups + edges == 0) return 0;
  if (device.link_bytes) return *device.link_bytes;
  const bool nvlink = device.bridge || cluster.hosts[device.host].link.name.starts_with("nvlink");
  return NcclKernelsBytes(device) + groups * (nvlink ? kNvLinkGroupBytes : kPcieGroupBytes) +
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

int64_t WarmUpBytes(int driver_cuda_version, const Role& role, int layers, const Limits& limits) {
  const int usual_layers = CeilDiv(layers * role.layer_kernels, cuda::kUsualLayerKernels);
  // Pools grow to eight sequences after the context is chosen, so it must leave room for those.
  constexpr int kLeastSequences = 8;
  const int sequences = std::max(kLeastSequences, std::min(limits.slots, limits.sampled_rows));
  return kWarmUpBytes +
         usual_layers * cuda::GraphBytesPerLayer(driver_cuda_version, sequences, role.width > 1);
}

int64_t PinningBytes(int64_t host_bytes) { return CeilDiv(host_bytes, kPinnedBytesPerCardByte); }

int64_t RuntimeBytes(const Cluster& cluster, const Device& device, const Role& role, int layers,
                     const Limits& limits) {
  if (device.spill_only) return WorkerProcessBytes(cluster, device.host);
  if (device.kind == DeviceKind::kCpu) return 0;
  return ContextBytes(device) + WarmUpBytes(device.driver_cuda_version, role, layers, limits) +
         LinkBytes(cluster, device, role);
}

}  // namespace plimsoll
