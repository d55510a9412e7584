// Both ends of the command line between a host's daemon and the process for one device.
#include "cli/host/local_workers.h"

#include <sys/prctl.h>

#include <algorithm>
#include <cerrno>

#include "base/log_format.h"
#include "base/size.h"
#include "cli/flags/access_flags.h"
#include "cli/flags/command.h"
#include "cli/flags/shared_flags.h"
#include "kernels/cpu/cpu_backend.h"

namespace plimsoll {
namespace {

absl::Status RunWorkerDevice(const Flags& flags) {
  prctl(PR_SET_NAME, "plimsoll");  // It was started as /proc/self/exe.
  ASSIGN_OR_RETURN(DeviceSpec device, flags.ReadOr("device", ParseDevice, ""));
  SetLogDevice(device.Id());
  RETURN_IF_ERROR(flags.Read("threads", WholeNumber{1, kMaxThreads}, device.threads));
  RETURN_IF_ERROR(flags.Read("memory-limit", ParseSize, device.memory_limit_bytes));
  device.tunes = flags.Has("tune");
  ASSIGN_OR_RETURN(const JoinOptions options, ReadJoinOptions(flags));
  const absl::Status ending = RunDeviceProcess(device, options);
  // A failure to open a card names the card already.
  return Message(ending).starts_with(device.Id()) ? ending : WithContext(ending, device.Id());
}

}  // namespace

Command WorkerDeviceCommand() {
  return Command{
      .name = "worker-device",
      .flags = {{"device"}, {"threads"}, {"memory-limit"}, {"tune", "", "", FlagSpec::kSwitch}},
      .run = RunWorkerDevice}
      .Add(JoinFlags());
}

std::unique_ptr<Supervisor> StartLocalWorkers(const std::vector<DeviceSpec>& devices,
                                              const JoinOptions& options) {
  std::vector<Supervisor::Command> commands;
  for (const DeviceSpec& device : devices) {
    std::vector<std::string> arguments = {
        program_invocation_name,
        "worker-device",
        "--device=" + device.Id(),
        fmt::format("--threads={}", device.threads),
        fmt::format("--memory-limit={}B", device.memory_limit_bytes),
        fmt::format("--log-format={}", kLogFormatNames[static_cast<int>(GetLogFormat())]),
        fmt::format("--log-level={}", kLogLevelNames[static_cast<int>(GetLogLevel())])};
    if (device.tunes) arguments.emplace_back("--tune");
    std::ranges::copy(JoinArguments(options), std::back_inserter(arguments));
    commands.push_back({device.Id(), std::move(arguments)});
  }
  // Only the coordinator talks to the hub.
  return std::make_unique<Supervisor>(
      std::move(commands),
      std::vector<std::string>{"PLIMSOLL_JOIN_TOKEN=" + options.join_token, "HF_HUB_OFFLINE=1"});
}

}  // namespace plimsoll
