#ifndef PLIMSOLL_CLI_HOST_LOCAL_WORKERS_H_
#define PLIMSOLL_CLI_HOST_LOCAL_WORKERS_H_

#include <memory>
#include <vector>

#include "worker/daemon/supervisor.h"
#include "worker/session/device_process.h"

namespace plimsoll {

// Runs `plimsoll worker-device` for each device.
std::unique_ptr<Supervisor> StartLocalWorkers(const std::vector<DeviceSpec>& devices,
                                              const JoinOptions& options);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_HOST_LOCAL_WORKERS_H_
