// Both ends of the command line between a host's daemon and the process for one device.
#include "cli/host/local_workers.h"

#include <sys/prctl.h>

#include <algorithm>

#include "base/log_format.h"
#include "cli/flags/access_flags.h"
#include "cli/flags/command.h"
#include "cli/flags/shared_flags.h"
#include "cli/host/device_arguments.h"

namespace plimsoll {
namespace {

absl::Status RunWorkerDevice(const Flags& flags) {
  prctl(PR_SET_NAME, "plimsoll");  // It was started as /proc/self/exe.
  ASSIGN_OR_RETURN(const DeviceSpec device, ReadDeviceArguments(flags));
  SetLogDevice(device.Id());
  ASSIGN_OR_RETURN(const JoinOptions options, ReadJoinOptions(flags));
  const absl::Status ending = RunDeviceProcess(device, options);
  // A failure to open a card names the card already.
  return Message(ending).starts_with(device.Id()) ? ending : WithContext(ending, device.Id());
}

}  // namespace

Command WorkerDeviceCommand() {
  return Command{.name = "worker-device", .flags = DeviceProcessFlags(), .run = RunWorkerDevice}
      .Add(JoinFlags());
}

std::unique_ptr<Supervisor> StartLocalWorkers(const std::vector<DeviceSpec>& devices,
                                              const JoinOptions& options) {
  std::vector<Supervisor::Command> commands;
  for (const DeviceSpec& device : devices) {
    std::vector<std::string> arguments = DeviceCommandLine("worker-device", device);
    arguments.push_back(
        fmt::format("--log-format={}", kLogFormatNames[static_cast<int>(GetLogFormat())]));
    arguments.push_back(
        fmt::format("--log-level={}", kLogLevelNames[static_cast<int>(GetLogLevel())]));
    std::ranges::copy(JoinArguments(options), std::back_inserter(arguments));
    commands.push_back({device.Id(), std::move(arguments)});
  }
  // Only the coordinator talks to the hub.
  return std::make_unique<Supervisor>(
      std::move(commands),
      std::vector<std::string>{"PLIMSOLL_JOIN_TOKEN=" + options.join_token, "HF_HUB_OFFLINE=1"});
}

}  // namespace plimsoll
