// `load`, `unload` and `list`.
#include <future>

#include "base/log.h"
#include "cli/flags/access_flags.h"
#include "cli/flags/command.h"
#include "cli/flags/model_flags.h"
#include "cli/flags/shared_flags.h"
#include "cli/terminal/files.h"
#include "cli/terminal/message_json.h"
#include "cli/terminal/progress_bar.h"
#include "cli/terminal/status_tables.h"
#include "client/client.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

absl::Status LoadModel(const Flags& flags) {
  constexpr std::chrono::milliseconds kProgressPeriod{500};
  ASSIGN_OR_RETURN(const v1::LoadModelRequest request, LoadRequestOf(flags));
  ASSIGN_OR_RETURN(const ClientOptions coordinator, ReadClientOptions(flags));
  const Client client(coordinator);
  auto answer = std::async(std::launch::async, [&] { return client.LoadModel(request); });
  for (ProgressBar bar; answer.wait_for(kProgressPeriod) != std::future_status::ready;) {
    const absl::StatusOr<v1::GetStatusResponse> status = client.GetStatus();
    if (!status.ok() || status->models().empty()) continue;
    // Its own name is not known here, and the latest model comes last.
    const v1::ModelStatus& latest = *status->models().rbegin();
    if (latest.state() == v1::STATE_LOADING) ShowLoadProgress(*status, bar, latest.name());
  }
  ASSIGN_OR_RETURN(const v1::LoadModelResponse response, answer.get());
  if (!response.warning().empty()) LogWarning("{}", response.warning());
  return Print(
      Printable(fmt::format("{}: {}", response.model().name(), response.model().detail())) + "\n");
}

absl::Status UnloadModel(const Flags& flags) {
  const std::optional<std::string> name = flags.Text("name");
  if (!name) return InvalidArgument("name the model to unload; 'plimsoll list' shows them");
  RETURN_IF_ERROR(WithContext(CheckUtf8(*name), "NAME"));
  ASSIGN_OR_RETURN(const ClientOptions coordinator, ReadClientOptions(flags));
  ASSIGN_OR_RETURN(const v1::UnloadModelResponse response, Client(coordinator).UnloadModel(*name));
  if (!response.warning().empty()) LogWarning("{}", response.warning());
  return Print(Printable(*name) + ": unloaded\n");
}

absl::Status ListModels(const Flags& flags) {
  ASSIGN_OR_RETURN(const bool json, flags.Switch("json"));
  ASSIGN_OR_RETURN(const ClientOptions coordinator, ReadClientOptions(flags));
  ASSIGN_OR_RETURN(const v1::ListModelsResponse list, Client(coordinator).ListModels());
  return json ? PrintJson(list) : Print(ModelTable(list.models()));
}

}  // namespace

Command LoadCommand() {
  return Command{.name = "load",
                 .summary = "Add a model to a running coordinator",
                 .flags = {ModelArgument()},
                 .run = LoadModel,
                 // A server's settings may be in reach, and these would be those of its own model.
                 .only_typed = {"model", "name", "lora", "draft", "chat-template"}}
      .Add(ModelFlags())
      .Add(ClientFlags());
}

Command UnloadCommand() {
  return Command{.name = "unload",
                 .summary = "Take a model out of a running coordinator",
                 .flags = {{"name", "NAME", "As 'plimsoll list' shows it", FlagSpec::kPositional}},
                 .run = UnloadModel,
                 .only_typed = {"name"}}
      .Add(ClientFlags());
}

Command ListCommand() {
  return Command{.name = "list",
                 .summary = "Show a running coordinator's models",
                 .flags = {{"json", "", "Print the ListModelsResponse message", FlagSpec::kSwitch}},
                 .run = ListModels}
      .Add(ClientFlags());
}

}  // namespace plimsoll
