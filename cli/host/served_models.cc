#include "cli/host/served_models.h"

#include <algorithm>
#include <numeric>

#include "base/log.h"
#include "cli/flags/answer_flags.h"
#include "cli/flags/draft_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/shared_flags.h"
#include "cli/terminal/files.h"
#include "cli/terminal/progress_bar.h"
#include "cli/terminal/signals.h"
#include "model/files/local_file.h"
#include "model/formats/source.h"
#include "planner/speculation.h"
#include "shard/layout.h"
#include "worker/delivery/cache_folder.h"

namespace plimsoll {
namespace {

constexpr int kLongestQueue = 1 << 20;

int ForcedDevicesOf(const PlanOptions& plan) {
  return std::reduce(plan.stage_widths.begin(), plan.stage_widths.end());
}

// What all models have in common.
absl::StatusOr<CoordinatorOptions> ReadCoordinatorOptions(const Flags& flags,
                                                          const std::vector<Flags>& models,
                                                          const std::vector<DeviceSpec>& devices) {
  std::vector<PlanOptions> plans;
  int least_devices = 1;
  for (const Flags& model : models) {
    ASSIGN_OR_RETURN(const PlanOptions plan, ReadPlanOptions(model));
    const int64_t needed = int64_t{std::max(ForcedDevicesOf(plan), 1)} * plan.replicas.value_or(1);
    least_devices = static_cast<int>(std::clamp<int64_t>(needed, least_devices, kMaxDevices));
    plans.push_back(plan);
  }
  CoordinatorOptions options;
  options.wait_for_spill =
      static_cast<int>(std::ranges::count_if(devices, &DeviceSpec::spill_only));
  const int local_devices = static_cast<int>(devices.size()) - options.wait_for_spill;
  options.wait_for = local_devices > 0 ? local_devices : least_devices;
  RETURN_IF_ERROR(flags.Read("wait-for", WholeNumber{1, kMaxDevices}, options.wait_for));
  options.wait_for = std::max(options.wait_for, local_devices);
  options.roster_is_complete = local_devices > 0 || flags.Has("wait-for");
  options.spill_may_follow = options.wait_for > local_devices;
  for (const PlanOptions& plan : plans) {
    // Any worker may bring a CPU for spill.
    if (ForcedDevicesOf(plan) <= (plan.spill ? 2 : 1) * options.wait_for + options.wait_for_spill) {
      continue;
    }
    return InvalidArgument(
        "--stages {} takes {} devices and there will be {}; list more with --devices{}",
        StagesName(plan.stage_widths), ForcedDevicesOf(plan), options.wait_for,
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

absl::StatusOr<std::string> ParseModelName(const std::string& text) {
  RETURN_IF_ERROR(CheckModelName(text));
  return text;
}

absl::StatusOr<std::optional<absl::Duration>> ReadIdleTimeout(const Flags& flags) {
  ASSIGN_OR_RETURN(const bool is_on_demand, flags.Switch("on-demand"));
  ASSIGN_OR_RETURN(const absl::Duration timeout, flags.ReadOr("idle-timeout", ParseTimeout, "5m"));
  if (is_on_demand) return timeout;
  // One that says no to --on-demand may have the timeout from the defaults of its list.
  if (flags.Has("on-demand") || !flags.Has("idle-timeout")) return std::nullopt;
  return InvalidArgument("--idle-timeout is for a model that is --on-demand; give both");
}

// A request must never start a download, so a model that requests load is fetched now.
absl::Status DownloadNow(const std::string& source) {
  ProgressBar bar;
  return FetchModel(source, [&](const DownloadProgress& progress) {
    bar.Show("Downloading", progress.done_bytes, progress.total_bytes);
    return CaughtSignal() == 0;
  });
}

// A command that asks for its own answers has no use for `serves_defaults`.
absl::StatusOr<OpenedModel> OpenToServe(const Flags& flags, CoordinatorOptions options,
                                        bool serves_defaults) {
  ASSIGN_OR_RETURN(const std::string source, ReadModelArgument(flags));
  ASSIGN_OR_RETURN(options.plan, ReadPlanOptions(flags));
  options.spill_may_follow &= options.plan.spill;
  ASSIGN_OR_RETURN(options.idle_timeout, ReadIdleTimeout(flags));
  std::string name;
  RETURN_IF_ERROR(flags.Read("name", ParseModelName, name));
  RequestDefaults defaults;
  if (serves_defaults) {
    ASSIGN_OR_RETURN(defaults, ReadAnswerFlags(flags));
  }
  if (options.idle_timeout) RETURN_IF_ERROR(DownloadNow(source));
  ASSIGN_OR_RETURN(const Source resolved, ResolveSource(source));
  RETURN_IF_ERROR(FetchDraft(flags));
  ASSIGN_OR_RETURN(Model model, OpenModelAsFlagged(resolved, flags));
  if (!name.empty()) model.spec.name = name;
  RETURN_IF_ERROR(CheckKvType(model.spec, options.plan.kv_type));
  RETURN_IF_ERROR(CheckSpeculation(model.spec, options.plan));
  ASSIGN_OR_RETURN(TextModel text, ReadTextModel(flags, resolved));
  // The tokenizer was read by name, and must be that of these weights.
  for (const auto& file : model.files) RETURN_IF_ERROR(CheckStillInPlace(*file));
  RETURN_IF_ERROR(SetServerDefaults(defaults, text));
  return OpenedModel{std::move(model), std::move(text), std::move(options)};
}

absl::StatusOr<OpenedModel> OpenForLoad(const Flags& server, const CoordinatorOptions& options,
                                        const v1::LoadModelRequest& request) {
  ASSIGN_OR_RETURN(const Flags flags, FlagsOfLoad(request, server));
  return OpenToServe(flags, options, /*serves_defaults=*/true);
}

// A server on a port of the moment has no successor that could be told from any other.
std::filesystem::path StateFileOf(const Flags& flags, const Access& access) {
  if (const std::optional<std::string> path = flags.Text("state-file")) {
    return *path == "none" ? std::filesystem::path() : ExpandHome(*path);
  }
  if (access.listen.port == 0) return {};
  return CacheDirOrDefault(ExpandHome(flags.Text("cache-dir").value_or(""))) /
         fmt::format("models-{}.json", access.listen.port);
}

// None of them keeps the coordinator from starting, and they wait for room as long as it takes.
void OpenSavedModels(const Flags& flags, CoordinatorOptions options, ServerModels& models) {
  options.is_optional = true;
  options.roster_is_complete = false;
  for (const v1::LoadModelRequest& request : std::vector(models.saved.loaded)) {
    const auto name = [](const OpenedModel& opened) { return opened.model.spec.name; };
    if (std::ranges::count(models.opened, request.name(), name) > 0) {
      LogWarning("the command now has a model called {}, in place of the one that was loaded",
                 request.name());
      models.saved.ForgetLoaded(request.name());
      continue;
    }
    absl::StatusOr<OpenedModel> opened = OpenForLoad(flags, options, request);
    if (!opened.ok()) {
      LogError("cannot load {0} again: {1}; 'plimsoll unload {0}' forgets it", request.name(),
               Message(opened.status()));
      continue;
    }
    LogInfo("loading {} again, as {} says", request.name(), models.saved.path.native());
    models.opened.push_back(*std::move(opened));
  }
}

}  // namespace

absl::StatusOr<ServerModels> OpenServedModels(const Flags& flags, const Access& access,
                                              const std::vector<DeviceSpec>& devices) {
  ASSIGN_OR_RETURN(const std::vector<Flags> list, ReadModelList(flags));
  ASSIGN_OR_RETURN(CoordinatorOptions options, ReadCoordinatorOptions(flags, list, devices));
  // The only client is the command itself, which has nowhere else to go.
  if (access.is_private) options.queue_timeout = absl::InfiniteDuration();
  std::vector<ConfiguredModel> configured;
  for (const Flags& own : list)
    configured.push_back({*own.Text("model"), own.Text("name").value_or("")});
  ServerModels models;
  ASSIGN_OR_RETURN(models.saved, SavedModels::Read(StateFileOf(flags, access), configured));
  for (size_t i = 0; i < list.size(); ++i) {
    if (models.saved.IsUnloaded(configured[i])) {
      LogWarning("{} stays unloaded, as {} says", configured[i].source, models.saved.path.native());
      continue;
    }
    ASSIGN_OR_RETURN(OpenedModel opened, OpenToServe(list[i], options, !access.is_private));
    opened.configured = configured[i];
    models.opened.push_back(std::move(opened));
  }
  OpenSavedModels(flags, options, models);
  // A load is planned on the devices that there are, and its failure is its caller's.
  options.wait_for = options.wait_for_spill = 0;
  options.roster_is_complete = options.is_optional = true;
  options.spill_may_follow = false;
  models.open = std::bind_front(OpenForLoad, flags, options);
  return models;
}

}  // namespace plimsoll
