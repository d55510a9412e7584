#include "worker/process/device.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/arithmetic.h"
#include "base/cgroup.h"
#include "base/folded.h"
#include "base/log.h"
#include "base/status.h"
#include "base/version.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/host_memory.h"
#include "kernels/cpu/topology.h"
#include "kernels/cuda_module.h"
#include "planner/core/options.h"
#include "planner/hardware/cluster.h"
#include "plimsoll/v1/doctor.pb.h"
#include "plimsoll/v1/worker.pb.h"
#include "worker/links/nccl_environment.h"
#include "worker/process/child_process.h"
#include "worker/process/host_facts.h"

namespace plimsoll {
namespace {

// Physical cores, since a second thread on one adds no memory bandwidth, within the quota of a
// container or a service.
int UsableCores(std::span<const cpu::NumaNode> nodes) {
  const double count = cpu::CoresOf(nodes);
  return static_cast<int>(std::min(count, std::ceil(CpuQuota().value_or(count))));
}

// A device for each socket reads only that socket's memory, if they can be kept there.
int UsualCpuDevices(std::span<const cpu::NumaNode> nodes, int threads) {
  const int sockets = cpu::SocketsOf(nodes);
  const int each = UsableCores(nodes) / sockets;
  return threads == 0 && !cpu::NodesForDevice(nodes, sockets, each, 0).empty() ? sockets : 1;
}

std::vector<DeviceSpec> EveryGpuOrElseCpus(int cpu_devices) {
  const absl::StatusOr<int> gpus = CountCudaDevices();
  if (!gpus.ok()) LogWarning("using the CPU, not the GPU: {}", Message(gpus.status()));
  if (gpus.value_or(-1) == 0 && ScanPciBus().nvidia_cards > 0) {
    LogWarning(
        "using the CPU: this host has an NVIDIA card, but no driver shows it; 'plimsoll doctor' "
        "says more, and --devices cpu silences this");
  }
  std::vector<DeviceSpec> devices;
  for (int i = 0; i < gpus.value_or(0); ++i) devices.push_back({DeviceKind::kCuda, i});
  if (devices.empty()) devices.assign(cpu_devices, {DeviceKind::kCpu});
  return devices;
}

absl::Status CheckExists(const DeviceSpec& device) {
  if (device.kind == DeviceKind::kCpu) return absl::OkStatus();
  ASSIGN_OR_RETURN(const int gpus, CountCudaDevices());
  if (device.ordinal < gpus) return absl::OkStatus();
  return NotFound("there is no {}: this host has {} NVIDIA GPUs; try --devices {}", device.Id(),
                  gpus, gpus > 0 ? "cuda:0" : "cpu");
}

// For the parent process, which reports on its devices without opening them.
void NoteOpening(const DeviceSpec& device,
                 const absl::StatusOr<std::unique_ptr<Backend>>& backend) {
  v1::Hello hello;
  const absl::Status status = backend.ok() ? Introduce(device, **backend, hello) : backend.status();
  v1::DeviceNotes notes;
  v1::DeviceFacts& facts = *notes.mutable_device();
  *facts.mutable_report() = hello.device();
  facts.set_error(Message(status));
  facts.set_memory_id(hello.memory_id());
  facts.set_nccl_version(hello.nccl_version());
  if (backend.ok()) {
    facts.set_driver_release((*backend)->info().driver_release);
    facts.set_cuda_version((*backend)->info().cuda_version);
  }
  LeaveNote(notes.SerializeAsString());
}

}  // namespace

std::string DeviceSpec::Id() const {
  if (spill_only) return kSpillCpuId;
  return kind == DeviceKind::kCpu ? "cpu" : fmt::format("cuda:{}", ordinal);
}

absl::StatusOr<DeviceSpec> ParseDevice(std::string_view id) {
  const std::string name = Folded(id);
  if (name == "cpu") return DeviceSpec{DeviceKind::kCpu};
  if (name == kSpillCpuId) return DeviceSpec{.spill_only = true};
  int ordinal = 0;
  if (name == "cuda" ||
      (name.starts_with("cuda:") && absl::SimpleAtoi(name.substr(5), &ordinal) && ordinal >= 0)) {
    return DeviceSpec{DeviceKind::kCuda, ordinal};
  }
  return InvalidArgument("'{}' is not a device; write a list such as cuda:0,cuda:1 or cpu,cpu", id);
}

absl::StatusOr<std::vector<DeviceSpec>> ChooseDevices(std::string_view list, int threads,
                                                      int64_t memory_limit_bytes) {
  const std::string names = Folded(list);
  const std::vector<cpu::NumaNode> nodes = cpu::NodesOf(cpu::AllowedCpus());
  std::vector<DeviceSpec> devices;
  if (names == "auto") {
    devices = EveryGpuOrElseCpus(UsualCpuDevices(nodes, threads));
  } else if (names != "none") {
    for (const absl::string_view name : absl::StrSplit(names, ',')) {
      ASSIGN_OR_RETURN(const DeviceSpec device, ParseDevice(std::string(name)));
      RETURN_IF_ERROR(CheckExists(device));
      devices.push_back(device);
    }
  }
  if (devices.size() > kMaxDevices) {
    return InvalidArgument("{} devices are listed, and the limit is {}", devices.size(),
                           kMaxDevices);
  }
  const int cpus =
      static_cast<int>(std::ranges::count(devices, DeviceKind::kCpu, &DeviceSpec::kind));
  if (threads == 0 && cpus > 0) threads = UsableCores(nodes) / cpus;
  int cpu_index = 0;
  for (DeviceSpec& device : devices) {
    device.threads = std::max(threads, 1);
    device.memory_limit_bytes = memory_limit_bytes;
    if (device.kind != DeviceKind::kCpu) continue;
    for (const cpu::NumaNode& node :
         cpu::NodesForDevice(nodes, cpus, device.threads, cpu_index++)) {
      device.cpus.insert(device.cpus.end(), node.cpus.begin(), node.cpus.end());
    }
  }
  return devices;
}

absl::StatusOr<std::unique_ptr<Backend>> OpenDevice(const DeviceSpec& device) {
  absl::StatusOr<std::unique_ptr<Backend>> backend;
  if (device.kind == DeviceKind::kCuda) {
    backend = CreateCudaBackend(device.ordinal);
  } else {
    const absl::Status confined =
        device.cpus.empty() ? absl::OkStatus() : cpu::ConfineTo(device.cpus);
    if (!confined.ok()) LogWarning("{}", Message(confined));
    backend = CreateCpuBackend({.threads = device.threads});
  }
  NoteOpening(device, backend);
  return backend;
}

absl::Status Introduce(const DeviceSpec& device, Backend& backend, v1::Hello& hello) {
  const DeviceInfo& info = backend.info();
  hello.set_build(Version());
  hello.set_nccl_version(info.nccl_version);
  // Asked once, before this process changes NCCL's variables.
  static const bool has_rdma = info.kind == DeviceKind::kCuda && NcclWouldUseRdma();
  hello.set_has_rdma(has_rdma);
  hello.set_host(HostName());
  hello.set_pid(getpid());
  hello.set_memory_id(info.kind == DeviceKind::kCuda ? info.uuid : HostIdentity());
  hello.set_memory_limit_bytes(device.memory_limit_bytes);

  ASSIGN_OR_RETURN(const MemoryInfo memory, backend.Memory());
  v1::DeviceReport& report = *hello.mutable_device();
  report.set_id(device.Id());
  report.set_name(info.name);
  report.set_total_bytes(memory.total_bytes);
  report.set_free_bytes(memory.free_bytes);
  report.set_context_bytes(info.context_bytes);
  report.set_compute_capability(info.compute_capability);
  report.set_threads(info.threads);
  for (const cpu::NumaNode& node : cpu::NodesOf(device.cpus)) report.add_numa_nodes(node.id);
  report.set_multiprocessors(info.multiprocessors);
  report.set_bandwidth_bytes_per_second(info.bandwidth_bytes_per_second);
  report.set_has_display(info.has_display);
  report.set_driver_cuda_version(info.driver_cuda_version);
  ASSIGN_OR_RETURN(const MemoryInfo host, cpu::ReadHostMemory());
  report.set_host_memory_bytes(host.total_bytes);
  return absl::OkStatus();
}

}  // namespace plimsoll
