#include "cli/host/device_arguments.h"

#include <cerrno>
#include <limits>

#include "base/size.h"
#include "base/status.h"
#include "kernels/cpu/cpu_backend.h"

namespace plimsoll {

std::vector<FlagSpec> DeviceProcessFlags() {
  return {{"device"},
          {"threads"},
          {"memory-limit"},
          {"tune", "", "", FlagSpec::kSwitch},
          {"on-cpu", "", "", FlagSpec::kRepeated}};
}

std::vector<std::string> DeviceCommandLine(const std::string& subcommand,
                                           const DeviceSpec& device) {
  std::vector<std::string> arguments = {
      program_invocation_name, subcommand, "--device=" + device.Id(),
      fmt::format("--threads={}", device.threads),
      fmt::format("--memory-limit={}B", device.memory_limit_bytes)};
  if (device.tunes) arguments.emplace_back("--tune");
  for (const int cpu : device.cpus) arguments.push_back(fmt::format("--on-cpu={}", cpu));
  return arguments;
}

absl::StatusOr<DeviceSpec> ReadDeviceArguments(const Flags& flags) {
  ASSIGN_OR_RETURN(DeviceSpec device, flags.ReadOr("device", ParseDevice, ""));
  RETURN_IF_ERROR(flags.Read("threads", WholeNumber{1, kMaxThreads}, device.threads));
  RETURN_IF_ERROR(flags.Read("memory-limit", ParseSize, device.memory_limit_bytes));
  device.tunes = flags.Has("tune");
  for (const std::string& cpu : flags.List("on-cpu")) {
    ASSIGN_OR_RETURN(device.cpus.emplace_back(),
                     (WholeNumber{0, std::numeric_limits<int>::max()}(cpu)));
  }
  return device;
}

}  // namespace plimsoll
