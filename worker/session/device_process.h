#ifndef PLIMSOLL_WORKER_SESSION_DEVICE_PROCESS_H_
#define PLIMSOLL_WORKER_SESSION_DEVICE_PROCESS_H_

#include "absl/status/status.h"
#include "worker/process/device.h"
#include "worker/process/join_options.h"

namespace plimsoll {

// The life of a device's process: opens the device, then serves the coordinator, dialling again
// whenever the connection is lost. Returns only if the device is unusable or the worker is refused.
absl::Status RunDeviceProcess(const DeviceSpec& device, const JoinOptions& options);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_SESSION_DEVICE_PROCESS_H_
