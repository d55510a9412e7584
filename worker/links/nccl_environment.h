#ifndef PLIMSOLL_WORKER_LINKS_NCCL_ENVIRONMENT_H_
#define PLIMSOLL_WORKER_LINKS_NCCL_ENVIRONMENT_H_

// NCCL takes its settings from the environment, and reads each once in a process, at first use.
#include <map>
#include <string>

namespace plimsoll {

struct DeviceInfo;

struct NcclSettings {
  std::string address;  // This worker's own.
  bool shares_device = false;
  bool uses_rdma = false;

  bool operator==(const NcclSettings&) const = default;
};

// Whether NCCL, left to itself, would use InfiniBand or RoCE on this host.
bool NcclWouldUseRdma();

// The variables that suit the settings and the card's driver and NCCL.
std::map<std::string, std::string> NcclVariables(const NcclSettings& settings,
                                                 const DeviceInfo& card);

// Call it before the process has threads. Adding a variable can move the environment from under
// another thread's getenv, and changing one cannot, so this adds each with no value.
void ReserveNcclEnvironment();

// Sets those of NcclVariables that the user has not. A later call with other settings restarts the
// process.
void SetNcclEnvironment(const NcclSettings& settings, const DeviceInfo& card);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_LINKS_NCCL_ENVIRONMENT_H_
