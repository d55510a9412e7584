#include "cli/flags/model_flags.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "absl/strings/str_join.h"
#include "base/log.h"
#include "cli/flags/answer_flags.h"
#include "cli/flags/config_file.h"
#include "cli/flags/shared_flags.h"
#include "model/files/folder.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

// They may name files. None of them would suit every model of a list.
constexpr const char* kPathFlags[] = {"model", "lora", "draft", "chat-template"};

std::set<std::string> ModelFlagNames() {
  std::set<std::string> names = {"model"};
  for (const FlagSpec& flag : ModelFlags()) names.insert(flag.name);
  return names;
}

// A plan's advice depends on these.
Flags HostFlagsOf(const Flags& server) {
  Flags flags;
  for (const std::string name : {"devices", "threads", "host-memory"}) {
    if (server.Has(name)) flags.Add(name, *server.Text(name), "--" + name);
  }
  return flags;
}

// Anything else, such as the name of a model on the hub, stays as it is.
std::string AbsoluteIfThere(const std::string& flag, const std::string& text,
                            const std::filesystem::path& folder) {
  if (text.empty() || std::ranges::count(kPathFlags, flag) == 0) return text;
  std::error_code error;
  const std::filesystem::path path = std::filesystem::absolute(folder / ExpandHome(text), error);
  return !error && std::filesystem::exists(path, error) ? path.native() : text;
}

}  // namespace

std::vector<FlagSpec> ServedModelFlags() {
  return {
      {"name", "NAME", "What requests call the model (its own name)"},
      {"on-demand", "", "Load it when a request comes, and free its memory when it is idle",
       FlagSpec::kSwitch},
      {"idle-timeout", "TIME", "How long an --on-demand model stays after its last request (5m)"}};
}

std::vector<FlagSpec> ModelFlags() {
  Command all{.flags = ServedModelFlags()};
  all.Add({ChatTemplateFlag()}).Add(AnswerFlags()).Add(PlanFlags());
  std::erase_if(all.flags, [](const FlagSpec& flag) { return flag.name == "host-memory"; });
  return all.flags;
}

absl::StatusOr<std::vector<Flags>> ReadModelList(const Flags& flags) {
  if (!flags.Has("models")) {
    RETURN_IF_ERROR(ReadModelArgument(flags).status());
    return std::vector{flags};
  }
  const std::string path = ExpandHome(*flags.Text("models"));
  ASSIGN_OR_RETURN(const auto entries, ReadModelsFile(path, ModelFlagNames()));
  std::vector<Flags> models;
  if (flags.Has("model")) models.push_back(flags);
  for (const char* name : {"name", "lora", "draft", "chat-template"}) {
    if (flags.Has("model") || !flags.Has(name)) continue;
    return InvalidArgument("--{} is for one model; put it in that model's entry in {}", name, path);
  }
  for (const std::vector<ConfigEntry>& entry : entries) {
    Flags& own = models.emplace_back(flags.Has("model") ? HostFlagsOf(flags) : flags);
    for (const auto& [key, values, origin] : entry) {
      own.Add(key,
              AbsoluteIfThere(key, absl::StrJoin(values, ","),
                              std::filesystem::path(path).parent_path()),
              origin);
    }
  }
  return models;
}

absl::StatusOr<v1::LoadModelRequest> LoadRequestOf(const Flags& flags) {
  RETURN_IF_ERROR(ReadModelArgument(flags).status());
  v1::LoadModelRequest request;
  for (const std::string& name : ModelFlagNames()) {
    if (!flags.Has(name)) continue;
    const std::string text = AbsoluteIfThere(name, *flags.Text(name), "");
    RETURN_IF_ERROR(WithContext(CheckUtf8(text), name));
    if (name == "model") {
      request.set_source(text);
    } else if (name == "name") {
      request.set_name(text);
    } else {
      (*request.mutable_flags())[name] = text;
    }
  }
  return request;
}

absl::StatusOr<Flags> FlagsOfLoad(const v1::LoadModelRequest& request, const Flags& server) {
  constexpr size_t kMostQuotedBytes = 100;
  std::set<std::string> known = ModelFlagNames();
  known.erase("model");
  known.erase("name");
  Flags flags = HostFlagsOf(server);
  for (const auto& flag : request.flags()) {
    if (!known.contains(flag.first)) {
      return InvalidArgument("flags: no model has '{}'; the flags are {}",
                             Printable(flag.first.substr(0, kMostQuotedBytes)),
                             absl::StrJoin(known, ", "));
    }
    flags.Add(flag.first, flag.second, "--" + flag.first);
  }
  if (!request.source().empty()) flags.Add("model", request.source(), "MODEL");
  if (!request.name().empty()) flags.Add("name", request.name(), "--name");
  return flags;
}

}  // namespace plimsoll
