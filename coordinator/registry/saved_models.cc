#include "coordinator/registry/saved_models.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <utility>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/status.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

nlohmann::json SavedListOf(const std::vector<ConfiguredModel>& models) {
  nlohmann::json list = nlohmann::json::array();
  for (const auto& [source, name] : models) list.push_back({{"source", source}, {"name", name}});
  return list;
}

// These two throw.
std::vector<ConfiguredModel> ConfiguredIn(const nlohmann::json& list) {
  std::vector<ConfiguredModel> models;
  for (const nlohmann::json& one : list) {
    models.push_back({one.at("source").get<std::string>(), one.at("name").get<std::string>()});
  }
  return models;
}

SavedModels ParseSavedModels(std::istream& file) {
  const nlohmann::json json = nlohmann::json::parse(file);
  SavedModels saved{.configured = ConfiguredIn(json.at("configured")),
                    .unloaded = ConfiguredIn(json.at("unloaded"))};
  for (const nlohmann::json& one : json.at("loaded")) {
    v1::LoadModelRequest& request = saved.loaded.emplace_back();
    request.set_source(one.at("source").get<std::string>());
    request.set_name(one.at("name").get<std::string>());
    const auto flags = one.at("flags").get<std::map<std::string, std::string>>();
    request.mutable_flags()->insert(flags.begin(), flags.end());
  }
  return saved;
}

bool HaveAModelInCommon(const std::vector<ConfiguredModel>& some,
                        const std::vector<ConfiguredModel>& others) {
  const auto is_same = [](const ConfiguredModel& one, const ConfiguredModel& other) {
    return one.source == other.source || (!one.name.empty() && one.name == other.name);
  };
  return std::ranges::find_first_of(some, others, is_same) != some.end();
}

}  // namespace

absl::StatusOr<SavedModels> SavedModels::Read(const std::filesystem::path& path,
                                              std::vector<ConfiguredModel> configured) {
  SavedModels saved{.path = path, .configured = std::move(configured)};
  std::error_code error;
  if (path.empty() || !std::filesystem::exists(path, error)) return saved;
  std::ifstream file(path);
  if (!file) return FileError("read", path, errno);
  SavedModels before;
  try {
    before = ParseSavedModels(file);
  } catch (const std::exception& damage) {
    return InvalidArgument(
        "{} is damaged ({}); remove it to forget what 'plimsoll load' and 'unload' changed",
        path.native(), damage.what());
  }
  if (!before.configured.empty() && !HaveAModelInCommon(before.configured, saved.configured)) {
    LogWarning("leaving out the models in {}, which were loaded beside other models than these",
               path.native());
    return saved;
  }
  saved.is_out_of_date = !before.configured.empty() && before.configured != saved.configured;
  saved.loaded = std::move(before.loaded);
  for (const ConfiguredModel& model : saved.configured) {
    if (before.IsUnloaded(model)) saved.unloaded.push_back(model);
  }
  if (saved.loaded.empty() && saved.unloaded == saved.configured) saved.unloaded.clear();
  return saved;
}

absl::Status SavedModels::Write() const {
  if (path.empty()) return absl::OkStatus();
  nlohmann::json json = {{"configured", SavedListOf(configured)},
                         {"unloaded", SavedListOf(unloaded)},
                         {"loaded", nlohmann::json::array()}};
  for (const v1::LoadModelRequest& request : loaded) {
    std::map<std::string, std::string> flags;
    for (const auto& flag : request.flags()) flags[flag.first] = flag.second;
    json["loaded"].push_back(
        {{"source", request.source()}, {"name", request.name()}, {"flags", flags}});
  }
  const std::string text =
      json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);  // A failure shows below.
  const std::filesystem::path fresh = path.native() + ".new";
  ASSIGN_OR_RETURN(const Descriptor file, Descriptor::Open(fresh, O_WRONLY | O_CREAT | O_TRUNC));
  errno = ENOSPC;  // A short write sets none.
  if (write(file.get(), text.data(), text.size()) != std::ssize(text) || fsync(file.get()) != 0) {
    return FileError("write", fresh, errno);
  }
  std::filesystem::rename(fresh, path, error);
  return error ? FileError("replace", path, error.value()) : absl::OkStatus();
}

bool SavedModels::IsUnloaded(const ConfiguredModel& model) const {
  return std::ranges::count(unloaded, model) > 0;
}

bool SavedModels::ForgetLoaded(const std::string& name) {
  return std::erase_if(loaded,
                       [&](const v1::LoadModelRequest& one) { return one.name() == name; }) > 0;
}

}  // namespace plimsoll
