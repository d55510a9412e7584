// How a DeviceSpec goes to the process that opens it.
#ifndef PLIMSOLL_CLI_HOST_DEVICE_ARGUMENTS_H_
#define PLIMSOLL_CLI_HOST_DEVICE_ARGUMENTS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/flags/command.h"
#include "worker/process/device.h"

namespace plimsoll {

std::vector<FlagSpec> DeviceProcessFlags();

// The whole command line of a hidden subcommand that takes those flags.
std::vector<std::string> DeviceCommandLine(const std::string& subcommand, const DeviceSpec& device);

absl::StatusOr<DeviceSpec> ReadDeviceArguments(const Flags& flags);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_HOST_DEVICE_ARGUMENTS_H_
