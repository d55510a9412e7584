#include <csignal>

#include "base/clock.h"
#include "base/log.h"
#include "base/size.h"
#include "cli/flags/access_flags.h"
#include "cli/flags/answer_flags.h"
#include "cli/flags/command.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/shared_flags.h"
#include "cli/host/keys_watcher.h"
#include "cli/host/local_cluster.h"
#include "cli/host/service_notifier.h"
#include "cli/terminal/signals.h"

namespace plimsoll {
namespace {

// "loading the model: 40% of 12.1 GiB"
std::string StatusLine(const v1::GetStatusResponse& status) {
  if (status.state() == v1::STATE_STOPPING) return "finishing the requests in progress";
  int64_t done_bytes = 0;
  int64_t total_bytes = 0;
  bool is_downloading = false;
  for (const v1::Worker& worker : status.workers()) {
    const bool is_ready = worker.state() == v1::WORKER_STATE_READY;
    done_bytes += is_ready ? worker.progress_total_bytes() : worker.progress_bytes();
    total_bytes += worker.progress_total_bytes();
    is_downloading |= worker.state() == v1::WORKER_STATE_DOWNLOADING;
  }
  if (status.state() != v1::STATE_LOADING || total_bytes == 0) return status.detail();
  return fmt::format("{}: {}% of {}", is_downloading ? "downloading the model" : status.detail(),
                     100 * done_bytes / total_bytes, FormatSize(total_bytes));
}

// Alive while its clock ticks: every deadline and heartbeat hangs on that.
ServiceState CoordinatorServiceState(const Coordinator& coordinator, int64_t& last_ticks) {
  const v1::GetStatusResponse status = coordinator.Describe();
  const int64_t ticks = coordinator.ticks();
  return {.is_alive = std::exchange(last_ticks, ticks) != ticks,
          .is_ready = status.state() == v1::STATE_SERVING,
          .status = StatusLine(status)};
}

absl::Status Serve(const Flags& flags) {
  ASSIGN_OR_RETURN(const Access access, ReadAccess(flags));
  RETURN_IF_ERROR(ReadAnswerFlags(flags).status());  // Before any device is looked for.
  ASSIGN_OR_RETURN(const std::unique_ptr<LocalCluster> cluster, LocalCluster::Start(flags, access));
  const std::jthread keys_watcher = WatchKeysFile(access.key_sources(), access.keys);
  Server& server = cluster->server();
  Coordinator& coordinator = server.coordinator();
  LogInfo("gRPC listens on {}", server.grpc_address().ToString());
  if (server.http_address()) LogInfo("HTTP listens on {}", server.http_address()->ToString());
  LogInfo("{}", coordinator.Describe().detail());
  int64_t last_ticks = 0;
  const ServiceNotifier notifier([&] { return CoordinatorServiceState(coordinator, last_ticks); });

  const absl::Status started = cluster->AwaitServing();
  if (!started.ok() && CaughtSignal() == 0) return started;  // Another model may have requests.
  while (CaughtSignal() == 0) {
    RETURN_IF_ERROR(cluster->CheckAlive());
    coordinator.AwaitChange(kSignalPollPeriod);
  }

  if (CaughtSignal() == SIGTERM) {
    LogInfo("finishing the requests in progress, for up to {}",
            absl::FormatDuration(kDrainTimeout));
    coordinator.Drain();
    const absl::Time deadline = MonotonicNow() + kDrainTimeout;
    while (!coordinator.idle() && MonotonicNow() < deadline)
      coordinator.AwaitChange(kSignalPollPeriod);
  }
  return absl::OkStatus();
}

}  // namespace

Command ServeCommand() {
  return Command{
      .name = "serve",
      .summary = "Coordinate workers, and serve models over gRPC and HTTP",
      .flags =
          {ModelArgument(),
           {"models", "FILE", "A YAML list of models to serve, each with its own flags"},
           {"state-file", "FILE|none",
            "Remembers 'load' and 'unload' across a restart (models-PORT.json in --cache-dir)"},
           {"wait-for", "N",
            "Make the first plan when N devices, this host's included, have joined"},
           {"max-queue", "N", "Refuse requests while N sequences are waiting (1024)"},
           {"queue-timeout", "TIME", "Fail a request that has not started by then (10m)"},
           {"recovery-timeout", "TIME",
            "How long requests wait after a worker is lost, not counting loads (5m)"},
           ChatTemplateFlag()},
      .run = Serve}
      .Add(ServedModelFlags())
      .Add(ListenFlags())
      .Add(AnswerFlags())
      .Add(PlanFlags())
      .Add(DeviceFlags());
}

}  // namespace plimsoll
