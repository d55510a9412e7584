#include "worker/process/host_facts.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "base/version.h"
#include "kernels/cuda_module.h"
#include "plimsoll/v1/doctor.pb.h"

namespace plimsoll {
namespace {

void AddDriver(v1::HostFacts& host) {
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) host.set_visible_devices(visible);
  const absl::StatusOr<CudaDriver> driver = AskCudaDriver();
  host.set_driver_error(
      Message(driver.ok() ? CheckCudaDriver(*driver, BuildCudaMajor()) : driver.status()));
  if (!driver.ok()) return;
  host.set_driver_cards(driver->cards);
  host.set_driver_cuda_version(driver->cuda_version);
}

void AddLimits(v1::HostFacts& host) {
  std::error_code error;
  const std::filesystem::space_info shared = std::filesystem::space("/dev/shm", error);
  if (!error) host.set_shared_memory_bytes(static_cast<int64_t>(shared.available));
  rlimit locked{};
  if (getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur != RLIM_INFINITY) {
    host.set_locked_memory_bytes(static_cast<int64_t>(locked.rlim_cur));
  }
  host.set_has_rdma(std::filesystem::exists("/dev/infiniband", error));
}

// A note that is still being written reads as none.
v1::DeviceNotes ParseNotes(const std::string& bytes) {
  v1::DeviceNotes notes;
  if (!notes.ParseFromString(bytes)) notes.Clear();
  return notes;
}

}  // namespace

std::string FirstWordOf(const std::string& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

std::string HostName() {
  char name[HOST_NAME_MAX + 1] = "";
  gethostname(name, HOST_NAME_MAX);
  return name;
}

std::string HostIdentity() {
  return fmt::format("{}/{}", FirstWordOf("/proc/sys/kernel/random/boot_id"), HostName());
}

PciBus ScanPciBus(const std::string& folder) {
  constexpr std::string_view kNvidia = "0x10de";
  constexpr std::string_view kDisplayClass = "0x03";  // Not a card's sound or USB function.
  PciBus bus;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::filesystem::path& device = entry.path();
    if (FirstWordOf(device / "vendor") != kNvidia ||
        !FirstWordOf(device / "class").starts_with(kDisplayClass)) {
      continue;
    }
    ++bus.nvidia_cards;
    // With iommu=pt it reads "identity".
    bus.iommu_translates |= FirstWordOf(device / "iommu_group/type").starts_with("DMA");
  }
  return bus;
}

bool WantsGpus(std::string_view device_list) {
  const std::string list = absl::AsciiStrToLower(std::string(device_list));
  return absl::StrContains(list, "auto") || absl::StrContains(list, "cuda");
}

absl::Status RequireWorkingCuda(std::string_view device_list) {
  if (!WantsGpus(device_list)) return absl::OkStatus();
  return CountCudaDevices().status();
}

v1::HostFacts GatherHostFacts(std::string_view device_list) {
  v1::HostFacts host;
  host.set_name(HostName());
  host.set_pid(getpid());
  host.set_build(Version());
  host.set_build_cuda_major(BuildCudaMajor());
  const PciBus bus = ScanPciBus();
  host.set_pci_cards(bus.nvidia_cards);
  host.set_iommu_translates(bus.iommu_translates);
  // --devices cpu is the way round a broken driver, so it must not touch one.
  host.set_wants_gpus(WantsGpus(device_list));
  if (host.wants_gpus()) AddDriver(host);
  AddLimits(host);
  return host;
}

void AddDevice(const std::string& id, const std::string& notes, const absl::Status& failure,
               v1::HostFacts& host) {
  v1::DeviceFacts& device = *host.add_devices() = ParseNotes(notes).device();
  device.mutable_report()->set_id(id);
  if (device.error().empty()) device.set_error(Message(failure));
}

void AddCardLinks(const std::string& notes, v1::HostFacts& host) {
  const auto id_of = [&host](const std::string& uuid) {
    const auto found = std::ranges::find(host.devices(), uuid, &v1::DeviceFacts::memory_id);
    return found == host.devices().end() ? uuid : found->report().id();
  };
  const v1::DeviceNotes parsed = ParseNotes(notes);
  for (const v1::LinkTest& noted : parsed.links()) {
    v1::LinkTest& link = *host.add_links() = noted;
    link.set_from_host(host.name());
    link.set_to_host(host.name());
    link.set_from_end(id_of(noted.from_end()));
    link.set_to_end(id_of(noted.to_end()));
    link.set_between_gpus(true);
  }
}

}  // namespace plimsoll
