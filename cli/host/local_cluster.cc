#include "cli/host/local_cluster.h"

#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "base/log.h"
#include "base/log_format.h"
#include "cli/flags/answer_flags.h"
#include "cli/flags/draft_flags.h"
#include "cli/flags/shared_flags.h"
#include "cli/host/local_workers.h"
#include "cli/terminal/exit_status.h"
#include "cli/terminal/files.h"
#include "cli/terminal/progress_bar.h"
#include "cli/terminal/signals.h"
#include "model/files/local_file.h"
#include "model/formats/source.h"
#include "planner/report/report.h"
#include "planner/speculation.h"
#include "shard/layout.h"
#include "worker/daemon/host_agent.h"
#include "worker/process/host_facts.h"

namespace plimsoll {
namespace {

constexpr int kLongestQueue = 1 << 20;

std::string RandomSecret() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

absl::StatusOr<CoordinatorOptions> ReadCoordinatorOptions(const Flags& flags,
                                                          const std::vector<DeviceSpec>& devices) {
  CoordinatorOptions options;
  options.wait_for_spill =
      static_cast<int>(std::ranges::count_if(devices, &DeviceSpec::spill_only));
  const int local_devices = static_cast<int>(devices.size()) - options.wait_for_spill;
  ASSIGN_OR_RETURN(options.plan, ReadPlanOptions(flags));
  const std::vector<int>& widths = options.plan.stage_widths;
  const int forced_devices = std::reduce(widths.begin(), widths.end());
  options.wait_for = local_devices > 0 ? local_devices : std::max(forced_devices, 1);
  RETURN_IF_ERROR(flags.Read("wait-for", WholeNumber{1, kMaxDevices}, options.wait_for));
  options.wait_for = std::max(options.wait_for, local_devices);
  options.roster_is_complete = local_devices > 0 || flags.Has("wait-for");
  options.spill_may_follow = options.plan.spill && options.wait_for > local_devices;
  // Any worker may bring a CPU for spill.
  if (forced_devices > (options.plan.spill ? 2 : 1) * options.wait_for + options.wait_for_spill) {
    return InvalidArgument(
        "--stages {} takes {} devices and there will be {}; list more with --devices{}",
        StagesName(widths), forced_devices, options.wait_for,
        flags.Has("wait-for") ? ", or raise --wait-for" : "");
  }
  RETURN_IF_ERROR(flags.Read("max-queue", WholeNumber{1, kLongestQueue}, options.max_queue));
  RETURN_IF_ERROR(flags.Read("queue-timeout", ParseTimeout, options.queue_timeout));
  RETURN_IF_ERROR(flags.Read("recovery-timeout", ParseTimeout, options.recovery_timeout));
  return options;
}

absl::StatusOr<TextModel> ReadTextModel(const Flags& flags, const Source& source) {
  std::optional<std::string> chat_template;
  const auto read = [](const std::string& path) { return ReadSmallFile(path, kMiB); };
  RETURN_IF_ERROR(flags.Read("chat-template", read, chat_template));
  ASSIGN_OR_RETURN(const TextAssets assets, ReadResolvedText(source));
  return LoadTextModel(assets, chat_template);
}

// Workers that share a cache report the same download, and each its own load.
void ShowProgress(const v1::GetStatusResponse& status, ProgressBar& bar) {
  const v1::Worker* downloading = nullptr;
  int64_t done_bytes = 0;
  int64_t total_bytes = 0;
  for (const v1::Worker& worker : status.workers()) {
    if (worker.state() == v1::WORKER_STATE_DOWNLOADING) {
      if (!downloading || worker.progress_bytes() > downloading->progress_bytes())
        downloading = &worker;
    } else {
      const bool is_ready = worker.state() == v1::WORKER_STATE_READY;
      done_bytes += is_ready ? worker.progress_total_bytes() : worker.progress_bytes();
      total_bytes += worker.progress_total_bytes();
    }
  }
  if (downloading != nullptr && downloading->progress_total_bytes() > 0) {
    bar.Show("Downloading", downloading->progress_bytes(), downloading->progress_total_bytes());
  } else if (total_bytes > 0) {
    bar.Show("Loading", done_bytes, total_bytes);
  }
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
                                                                  const Access& access,
                                                                  const RequestDefaults& defaults) {
  ASSIGN_OR_RETURN(const std::string source, ReadModelArgument(flags));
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
  ASSIGN_OR_RETURN(options.coordinator, ReadCoordinatorOptions(flags, devices));
  // The only client is the command itself, which has nowhere else to go.
  if (access.is_private) options.coordinator.queue_timeout = absl::InfiniteDuration();
  ASSIGN_OR_RETURN(const Source resolved, ResolveSource(source));
  RETURN_IF_ERROR(FetchDraft(flags));
  ASSIGN_OR_RETURN(Model model, OpenModelAsFlagged(resolved, flags));
  RETURN_IF_ERROR(CheckKvType(model.spec, options.coordinator.plan.kv_type));
  RETURN_IF_ERROR(CheckSpeculation(model.spec, options.coordinator.plan));
  ASSIGN_OR_RETURN(TextModel text, ReadTextModel(flags, resolved));
  // The tokenizer was read by name, and must be that of these weights.
  for (const auto& file : model.files) RETURN_IF_ERROR(CheckStillInPlace(*file));
  RETURN_IF_ERROR(SetServerDefaults(defaults, text));

  CatchStopSignals();
  std::unique_ptr<LocalCluster> cluster(new LocalCluster);
  ASSIGN_OR_RETURN(cluster->server_,
                   Server::Start(std::move(model), std::move(text), std::move(options)));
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
    const bool is_serving = status.state() == v1::STATE_SERVING;
    if ((is_serving || status.state() == v1::STATE_LOADING) &&
        !std::exchange(has_shown_plan, true)) {
      const Assignment assignment = *coordinator.assignment();
      WriteReport(LogLevel::kInfo,
                  Summary(assignment.plan, coordinator.model(), assignment.cluster) + "\n");
    }
    if (is_serving) return absl::OkStatus();
    if (const absl::Status fatal = coordinator.fatal(); !fatal.ok()) return ExplainFailure(fatal);
    if (const auto failures = workers_->failures(); !failures.empty()) return failures.front();
    ShowProgress(status, bar);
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
  if (!assignment || assignment->plan.fits) return failure;
  WriteReport(
      LogLevel::kError,
      TextReport(assignment->plan, coordinator.model(), assignment->cluster,
                 {.colour = TakesColour(STDERR_FILENO) && GetLogFormat() == LogFormat::kText}));
  return DoesNotFit();
}

}  // namespace plimsoll
