#include "worker/links/nccl_environment.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string_view>

#include "absl/random/random.h"
#include "absl/strings/string_view.h"
#include "base/address.h"
#include "base/log.h"
#include "kernels/backend.h"
#include "worker/process/host_facts.h"
#include "worker/process/watchdog.h"

namespace plimsoll {
namespace {

// All that NcclVariables can give.
constexpr const char* kNcclVariables[] = {
    "NCCL_CUMEM_ENABLE",  "NCCL_CUMEM_HOST_ENABLE", "NCCL_GRAPH_REGISTER", "NCCL_HOSTID",
    "NCCL_IB_DISABLE",    "NCCL_NSOCKS_PERTHREAD",  "NCCL_RAS_ENABLE",     "NCCL_RUNTIME_CONNECT",
    "NCCL_SOCKET_FAMILY", "NCCL_SOCKET_IFNAME",     "NCCL_SOCKET_NTHREADS"};

// In Mbit/s. From here on one socket, which is NCCL's default, cannot fill the link.
constexpr int kFastEthernet = 40'000;

// Those that libibverbs has a provider for. NCCL loads it in the same way.
int CountVerbsDevices() {
  void* verbs = dlopen("libibverbs.so.1", RTLD_NOW);
  if (verbs == nullptr) return 0;
  int count = 0;
  void* list = reinterpret_cast<void* (*)(int*)>(dlsym(verbs, "ibv_get_device_list"))(&count);
  if (list != nullptr)
    reinterpret_cast<void (*)(void*)>(dlsym(verbs, "ibv_free_device_list"))(list);
  return count;
}

// NCCL can be told an interface but not an address, and takes the interface's first.
void WarnOfAnotherAddress(const std::string& address) {
  const std::optional<std::string> interface = InterfaceWith(address);
  if (!interface) return;
  const std::string first = FirstAddressOf(*interface, IsIpv6(address)).value_or(address);
  if (first == address) return;
  LogWarning(
      "NCCL listens on {}, the first address of {}, and not on {}; the other hosts must be able to "
      "reach both",
      first, *interface, address);
}

}  // namespace

bool NcclWouldUseRdma() {
  namespace fs = std::filesystem;
  std::error_code error;
  if (absl::NullSafeStringView(std::getenv("NCCL_IB_DISABLE")) == "1" ||
      !fs::exists("/dev/infiniband", error))
    return false;
  for (const auto& adapter : fs::directory_iterator("/sys/class/infiniband", error)) {
    for (const auto& port : fs::directory_iterator(adapter.path() / "ports", error)) {
      // The file reads "4: ACTIVE".
      if (FirstWordOf(port.path() / "state") != "4:") continue;
      return CountVerbsDevices() > 0;
    }
  }
  return false;
}

std::map<std::string, std::string> NcclVariables(const NcclSettings& settings,
                                                 const DeviceInfo& card) {
  std::map<std::string, std::string> variables = {
      {"NCCL_RAS_ENABLE", "0"},  // It would listen on a fixed port.
      // Both would let NCCL take memory after its links are measured.
      {"NCCL_RUNTIME_CONNECT", "0"},
      {"NCCL_GRAPH_REGISTER", "0"}};
  // NCCL would take the first interface, which may be a VPN's or a container bridge's.
  if (const std::optional<std::string> interface = InterfaceWith(settings.address)) {
    variables["NCCL_SOCKET_IFNAME"] = "=" + *interface;
    // Not for ::1, which NCCL never uses: it takes 127.0.0.1.
    if (!IsLoopback(settings.address)) {
      variables["NCCL_SOCKET_FAMILY"] = IsIpv6(settings.address) ? "AF_INET6" : "AF_INET";
    }
    int speed = 0;
    std::ifstream(fmt::format("/sys/class/net/{}/speed", *interface)) >> speed;
    if (speed >= kFastEthernet) {
      variables["NCCL_SOCKET_NTHREADS"] = variables["NCCL_NSOCKS_PERTHREAD"] = "4";
    }
  }
  // Before 2.22 each call in a graph allocates, which this kind of memory rounds up to 2 MiB.
  if (card.nccl_version < 22200) variables["NCCL_CUMEM_ENABLE"] = "0";
  // NCCL's guide: under older drivers its default kind of host memory can fail between cards that
  // have no peer-to-peer access, which is most GeForce cards. It then uses /dev/shm.
  if (card.driver_cuda_version < 13000) variables["NCCL_CUMEM_HOST_ENABLE"] = "0";
  // NCCL refuses two ranks on one card unless it believes that they are on different hosts.
  if (settings.shares_device) {
    variables["NCCL_HOSTID"] =
        fmt::format("plimsoll-{:x}", absl::Uniform<uint64_t>(absl::BitGen()));
  }
  if (!settings.uses_rdma) variables["NCCL_IB_DISABLE"] = "1";
  return variables;
}

void ReserveNcclEnvironment() {
  for (const char* name : kNcclVariables) setenv(name, "", /*replace=*/0);
}

void SetNcclEnvironment(const NcclSettings& settings, const DeviceInfo& card) {
  static std::optional<NcclSettings> in_force;
  if (in_force == settings) return;
  if (in_force) ExitForRestart("the new plan needs other NCCL settings");
  in_force = settings;
  const auto users = [](const char* name) { return absl::NullSafeStringView(std::getenv(name)); };
  if (users("NCCL_SOCKET_IFNAME").empty()) WarnOfAnotherAddress(settings.address);
  const std::map<std::string, std::string> variables = NcclVariables(settings, card);
  for (const char* name : kNcclVariables) {
    // Many clusters export this one as 0, but a rank that uses RDMA alone hangs.
    const bool overrides = std::string_view(name) == "NCCL_IB_DISABLE" && variables.contains(name);
    if (!users(name).empty() && !overrides) continue;
    // One that is left empty would hide its line in /etc/nccl.conf.
    variables.contains(name) ? setenv(name, variables.at(name).c_str(), /*replace=*/1)
                             : unsetenv(name);
  }
}

}  // namespace plimsoll
