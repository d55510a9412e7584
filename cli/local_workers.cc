// Both ends of the command line between a host's daemon and the process for one device.
#include "cli/local_workers.h"

#include <sys/prctl.h>

#include <cerrno>

#include "base/log_format.h"
#include "base/size.h"
#include "cli/command.h"
#include "cli/shared_flags.h"

namespace plimsoll {
namespace {

absl::Status RunWorkerDevice(const Flags& flags) {
  prctl(PR_SET_NAME, "plimsoll");  // It was started as /proc/self/exe.
  ASSIGN_OR_RETURN(DeviceSpec device, flags.ReadOr("device", ParseDevice, ""));
  SetLogDevice(device.Id());
  RETURN_IF_ERROR(flags.Read("threads", WholeNumber{1, kMaxThreads}, device.threads));
  RETURN_IF_ERROR(flags.Read("memory-limit", ParseSize, device.memory_limit_bytes));
  JoinOptions options{.advertise = flags.Text("advertise").value_or("")};
  RETURN_IF_ERROR(flags.Read("join", ParseGrpcAddress, options.coordinator));
  ASSIGN_OR_RETURN(options.join_token, ReadJoinToken(flags));
  return WithContext(RunDeviceProcess(device, options), device.Id());
}

}  // namespace

Command WorkerDeviceCommand() {
  return {.name = "worker-device",
          .flags = {{"device"}, {"threads"}, {"memory-limit"}, {"join"}, {"advertise"}},
          .run = RunWorkerDevice};
}

std::unique_ptr<Supervisor> StartLocalWorkers(const std::vector<DeviceSpec>& devices,
                                              const JoinOptions& options) {
  std::vector<Supervisor::Command> commands;
  for (const DeviceSpec& device : devices) {
    std::vector<std::string> arguments = {
        program_invocation_name,
        "worker-device",
        "--device=" + device.Id(),
        "--join=" + options.coordinator.ToString(),
        fmt::format("--threads={}", device.threads),
        fmt::format("--memory-limit={}B", device.memory_limit_bytes),
        fmt::format("--log-format={}", kLogFormatNames[static_cast<int>(GetLogFormat())]),
        fmt::format("--log-level={}", kLogLevelNames[static_cast<int>(GetLogLevel())])};
    if (!options.advertise.empty()) arguments.push_back("--advertise=" + options.advertise);
    commands.push_back({device.Id(), std::move(arguments)});
  }
  return std::make_unique<Supervisor>(std::move(commands),
                                      std::vector{"PLIMSOLL_JOIN_TOKEN=" + options.join_token});
}

}  // namespace plimsoll
