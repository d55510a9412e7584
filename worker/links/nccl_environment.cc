#include "worker/links/nccl_environment.h"

#include <cstdlib>
#include <utility>

#include "absl/random/random.h"
#include "base/address.h"
#include "fmt/core.h"
#include "kernels/cuda_module.h"
#include "worker/process/watchdog.h"

namespace plimsoll {
namespace {

void SetDefault(const char* name, const std::string& value) {
  setenv(name, value.c_str(), /*replace=*/0);
}

}  // namespace

void SetNcclEnvironment(const std::string& own_address, bool shares_device) {
  static const std::pair first_settings(own_address, shares_device);
  if (first_settings != std::pair(own_address, shares_device)) {
    ExitForRestart("the new plan needs other NCCL settings");
  }
  // NCCL would take the first interface, which may be a VPN's or a container bridge's.
  if (const std::optional<std::string> interface = InterfaceWith(own_address)) {
    SetDefault("NCCL_SOCKET_IFNAME", "=" + *interface);
  }
  SetDefault("NCCL_RAS_ENABLE", "0");  // It would listen on a fixed port.
  // Both would let NCCL take memory after its links are measured.
  SetDefault("NCCL_RUNTIME_CONNECT", "0");
  SetDefault("NCCL_GRAPH_REGISTER", "0");
  // NCCL's guide: under older drivers its default kind of host memory can fail between cards that
  // have no peer-to-peer access, which is most GeForce cards. It then uses /dev/shm.
  if (AskCudaDriver().value_or(CudaDriver{}).cuda_version < 13000) {
    SetDefault("NCCL_CUMEM_HOST_ENABLE", "0");
  }
  if (shares_device) {
    // NCCL refuses two ranks on one card unless it believes that they are on different hosts.
    SetDefault("NCCL_HOSTID",
               fmt::format("plimsoll-{:x}", absl::Uniform<uint64_t>(absl::BitGen())));
    SetDefault("NCCL_IB_DISABLE", "1");
  }
}

}  // namespace plimsoll
