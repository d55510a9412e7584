#include "absl/time/clock.h"
#include "cli/access_flags.h"
#include "cli/command.h"
#include "cli/local_workers.h"
#include "cli/shared_flags.h"
#include "cli/signals.h"

namespace plimsoll {
namespace {

absl::Status RunWorker(const Flags& flags) {
  ASSIGN_OR_RETURN(const JoinOptions options, ReadJoinOptions(flags));
  ASSIGN_OR_RETURN(const std::vector<DeviceSpec> devices, ReadDevices(flags));
  if (devices.empty()) return InvalidArgument("a worker needs at least one of --devices");

  CatchStopSignals();
  const std::unique_ptr<Supervisor> supervisor = StartLocalWorkers(devices, options);
  while (CaughtSignal() == 0) {
    const std::vector<absl::Status> failures = supervisor->failures();
    if (failures.size() == devices.size()) return failures.front();
    absl::SleepFor(kSignalPollPeriod);
  }
  return absl::OkStatus();
}

}  // namespace

Command WorkerCommand() {
  return Command{.name = "worker",
                 .summary = "Lend this host's devices to a coordinator",
                 .flags = JoinFlags(),
                 .run = RunWorker}
      .Add(DeviceFlags())
      .Add(SpillFlags());
}

}  // namespace plimsoll
