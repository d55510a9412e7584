// Opens the models that a coordinator starts with, and those that `plimsoll load` adds.
#ifndef PLIMSOLL_CLI_HOST_SERVED_MODELS_H_
#define PLIMSOLL_CLI_HOST_SERVED_MODELS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "cli/flags/access_flags.h"
#include "cli/flags/flags.h"
#include "coordinator/server.h"
#include "worker/process/device.h"

namespace plimsoll {

// Those of MODEL and --models, as --state-file has changed them. `devices` are this host's.
absl::StatusOr<ServerModels> OpenServedModels(const Flags& flags, const Access& access,
                                              const std::vector<DeviceSpec>& devices);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_HOST_SERVED_MODELS_H_
