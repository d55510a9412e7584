#include "cli/host/local_cluster.h"

#include <unistd.h>

#include <random>

#include "base/log.h"
#include "base/log_format.h"
#include "cli/flags/shared_flags.h"
#include "cli/host/local_workers.h"
#include "cli/host/served_models.h"
#include "cli/terminal/exit_status.h"
#include "cli/terminal/files.h"
#include "cli/terminal/progress_bar.h"
#include "cli/terminal/signals.h"
#include "cli/terminal/status_tables.h"
#include "planner/report/report.h"
#include "worker/daemon/host_agent.h"
#include "worker/process/host_facts.h"

namespace plimsoll {
namespace {

std::string RandomSecret() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

}  // namespace

Access LocalCluster::PrivateAccess() {
  const std::string api_key = RandomSecret();
  return {.listen = {"127.0.0.1", 0},
          .join_token = RandomSecret(),
          .api_key = api_key,
          .request_memory = 128 * kMiB,  // There is one client.
          .is_private = true,
          .keys = ApiKeys({DefaultKey(api_key)})};
}

absl::StatusOr<std::unique_ptr<LocalCluster>> LocalCluster::Start(const Flags& flags,
                                                                  const Access& access) {
  if (!flags.Has("models")) RETURN_IF_ERROR(ReadModelArgument(flags).status());
  const std::string device_list = flags.Text("devices").value_or("auto");
  RETURN_IF_ERROR(RequireWorkingCuda(device_list));
  ASSIGN_OR_RETURN(const std::vector<DeviceSpec> devices, ReadDevices(flags));
  if (devices.empty() && access.is_private) {
    return InvalidArgument("--devices none leaves nothing to run on; it is for 'plimsoll serve'");
  }
  const std::string local_token = RandomSecret();
  ServerOptions options{.listen = access.listen,
                        .http = access.http,
                        .tls = access.tls,
                        .join_token = Secret(access.join_token),
                        .local_token = Secret(local_token),
                        .keys = access.keys,
                        .web_guard = access.web_guard,
                        .request_memory = access.request_memory,
                        .admits_strangers = access.is_insecure};
  ASSIGN_OR_RETURN(ServerModels models, OpenServedModels(flags, access, devices));

  CatchStopSignals();
  std::unique_ptr<LocalCluster> cluster(new LocalCluster);
  const CoordinatorOptions* only = models.opened.size() == 1 ? &models.opened[0].options : nullptr;
  cluster->has_one_plan_ =
      only != nullptr && only->plan.replicas == 1 && !only->idle_timeout && !only->is_optional;
  ASSIGN_OR_RETURN(cluster->server_, Server::Start(std::move(models), std::move(options)));
  const JoinOptions join =
      ReadLocalJoinOptions(flags, cluster->server_->local_address(), local_token);
  cluster->workers_ = StartLocalWorkers(devices, join);
  cluster->agent_ = StartHostAgent(device_list, devices, join, *cluster->workers_);
  return cluster;
}

LocalCluster::~LocalCluster() {
  // Otherwise the coordinator would report the loss of the workers that are being stopped.
  SetLogLevel(LogLevel::kError);
  if (server_) server_->coordinator().Drain();
}

absl::Status LocalCluster::AwaitServing() {
  Coordinator& coordinator = server_->coordinator();
  ProgressBar bar;
  bool has_shown_plan = false;
  while (CaughtSignal() == 0) {
    const v1::GetStatusResponse status = coordinator.Describe();
    const bool is_serving = server_->models().is_deployed();
    const std::optional<Assignment> assignment = coordinator.assignment();
    if (has_one_plan_ && assignment && (is_serving || status.state() == v1::STATE_LOADING) &&
        !std::exchange(has_shown_plan, true)) {
      WriteReport(LogLevel::kInfo,
                  Summary(assignment->plan, coordinator.model(), assignment->cluster) + "\n");
    }
    if (is_serving) return absl::OkStatus();
    if (const absl::Status fatal = coordinator.fatal(); !fatal.ok()) return ExplainFailure(fatal);
    if (const auto failures = workers_->failures(); !failures.empty()) return failures.front();
    ShowLoadProgress(status, bar);
    coordinator.AwaitChange(kSignalPollPeriod);
  }
  return Cancelled("stopped by a signal");
}

absl::Status LocalCluster::CheckAlive() const {
  const std::vector<absl::Status> failures = workers_->failures();
  const Coordinator& coordinator = server_->coordinator();
  RETURN_IF_ERROR(coordinator.fatal());
  const bool is_hopeless = !failures.empty() && coordinator.has_given_up();
  return is_hopeless ? failures.front() : absl::OkStatus();
}

absl::Status LocalCluster::ExplainFailure(const absl::Status& failure) const {
  const Coordinator& coordinator = server_->coordinator();
  const std::optional<Assignment> assignment = coordinator.assignment();
  if (!has_one_plan_ || !assignment || assignment->plan.fits) return failure;
  WriteReport(
      LogLevel::kError,
      TextReport(assignment->plan, coordinator.model(), assignment->cluster,
                 {.colour = TakesColour(STDERR_FILENO) && GetLogFormat() == LogFormat::kText}));
  return DoesNotFit();
}

}  // namespace plimsoll
