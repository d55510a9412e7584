#include <csignal>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/log.h"
#include "cli/flags/access_flags.h"
#include "cli/flags/command.h"
#include "cli/flags/shared_flags.h"
#include "cli/host/health_server.h"
#include "cli/host/local_workers.h"
#include "cli/host/service_notifier.h"
#include "cli/terminal/signals.h"
#include "worker/daemon/host_agent.h"
#include "worker/process/device_status.h"
#include "worker/process/host_facts.h"

namespace plimsoll {
namespace {

absl::StatusOr<Address> ParseHealthAddress(const std::string& text) {
  return ParseAddress(text, kDefaultHealthPort);
}

// No host is unwell for want of another, so no two can wait for each other.
ServiceState WorkerServiceState(const HostHealth& health, size_t devices,
                                const std::vector<absl::Status>& given_up) {
  if (!health.liveness.ok()) return {.status = Message(health.liveness)};
  const std::string lost = given_up.empty() ? "" : "; " + Message(given_up.front());
  // Only a restart brings a device back, and a coordinator may be waiting for it. That is not worth
  // taking the others out of a plan for.
  const bool is_alive = given_up.empty() || health.working_devices > 0;
  const bool all_are_open = health.open_devices + given_up.size() >= devices;
  return {.is_alive = is_alive,
          .is_ready = is_alive && all_are_open && CaughtSignal() == 0,
          .status = health.summary + lost};
}

void Drain(DeviceStatusListener& device_status) {
  LogInfo("handing this host's work over, for up to {}", absl::FormatDuration(kDrainTimeout));
  const absl::Time deadline = MonotonicNow() + kDrainTimeout;
  while (device_status.Health().liveness.ok() && device_status.AskToLeave() &&
         MonotonicNow() < deadline) {
    absl::SleepFor(kSignalPollPeriod);
  }
}

absl::Status RunWorker(const Flags& flags) {
  ASSIGN_OR_RETURN(const std::unique_ptr<DeviceStatusListener> device_status,
                   DeviceStatusListener::Create());
  ASSIGN_OR_RETURN(const JoinOptions options, ReadJoinOptions(flags));
  std::optional<Address> health_address;
  RETURN_IF_ERROR(flags.Read("health", ParseHealthAddress, health_address));
  const std::string device_list = flags.Text("devices").value_or("auto");
  RETURN_IF_ERROR(RequireWorkingCuda(device_list));
  ASSIGN_OR_RETURN(const std::vector<DeviceSpec> devices, ReadDevices(flags));
  if (devices.empty()) return InvalidArgument("a worker needs at least one of --devices");

  CatchStopSignals();
  const std::unique_ptr<Supervisor> supervisor = StartLocalWorkers(devices, options);
  const std::jthread agent = StartHostAgent(device_list, devices, options, *supervisor);
  const auto observe = [&] {
    return WorkerServiceState(device_status->Health(), devices.size(), supervisor->failures());
  };
  std::unique_ptr<HealthServer> health_server;
  if (health_address) {
    auto started = StartHealthServer(*health_address, observe);
    RETURN_IF_ERROR(WithContext(started.status(), "--health"));
    health_server = *std::move(started);
    health_address = health_server->http->address();
    LogInfo("health checks listen on {}", health_address->ToString());
  }
  const ServiceNotifier notifier(observe);

  while (CaughtSignal() == 0) {
    const std::vector<absl::Status> failures = supervisor->failures();
    if (failures.size() == devices.size()) return failures.front();
    device_status->Health();  // Keeps the socket from filling.
    absl::SleepFor(kSignalPollPeriod);
  }
  if (CaughtSignal() == SIGTERM) Drain(*device_status);
  return absl::OkStatus();
}

}  // namespace

Command WorkerCommand() {
  return Command{.name = "worker",
                 .summary = "Lend this host's devices to a coordinator",
                 .flags = JoinFlags(),
                 .run = RunWorker}
      .Add({{"health", "ADDR", "For /healthz and /readyz; the port defaults to 7490 (off)"}})
      .Add(DeviceFlags())
      .Add(SpillFlags());
}

}  // namespace plimsoll
