#include <csignal>

#include "base/clock.h"
#include "base/log.h"
#include "cli/access_flags.h"
#include "cli/command.h"
#include "cli/local_cluster.h"
#include "cli/shared_flags.h"
#include "cli/signals.h"

namespace plimsoll {
namespace {

// Within the 30 seconds that Kubernetes allows by default.
constexpr absl::Duration kDrainTimeout = absl::Seconds(25);

absl::Status Serve(const Flags& flags) {
  ASSIGN_OR_RETURN(const Access access, ReadAccess(flags));
  ASSIGN_OR_RETURN(const std::unique_ptr<LocalCluster> cluster, LocalCluster::Start(flags, access));
  Server& server = cluster->server();
  Coordinator& coordinator = server.coordinator();
  LogInfo("gRPC listens on {}", server.grpc_address().ToString());
  if (server.http_address()) LogInfo("HTTP listens on {}", server.http_address()->ToString());
  LogInfo("{}", coordinator.Describe().detail());

  const absl::Status started = cluster->AwaitServing();
  if (!started.ok()) return CaughtSignal() != 0 ? absl::OkStatus() : started;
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
      .summary = "Coordinate workers, and serve the model over gRPC and the OpenAI API",
      .flags = {ModelArgument(),
                {"wait-for", "N",
                 "Make the first plan when N devices, this host's included, have joined"},
                {"max-queue", "N", "Refuse requests while N sequences are waiting (1024)"},
                {"recovery-timeout", "TIME", "How long requests wait after a worker is lost (5m)"},
                ChatTemplateFlag()},
      .run = Serve}
      .Add(ListenFlags())
      .Add(PlanFlags())
      .Add(DeviceFlags());
}

}  // namespace plimsoll
