#ifndef PLIMSOLL_WORKER_DAEMON_HOST_AGENT_H_
#define PLIMSOLL_WORKER_DAEMON_HOST_AGENT_H_

#include <string>
#include <thread>
#include <vector>

#include "worker/daemon/supervisor.h"
#include "worker/process/device.h"
#include "worker/process/join_options.h"

namespace plimsoll {

// Logs what the cheap checks find wrong with this host. Then, from the thread that it returns,
// answers the coordinator's questions about the host and runs its link tests, dialling again
// whenever the connection is lost. `supervisor` runs `devices`, which --devices `device_list`
// chose, and must outlive the thread.
[[nodiscard]] std::jthread StartHostAgent(const std::string& device_list,
                                          const std::vector<DeviceSpec>& devices,
                                          const JoinOptions& options, const Supervisor& supervisor);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_DAEMON_HOST_AGENT_H_
