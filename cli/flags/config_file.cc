#include "cli/flags/config_file.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "cli/terminal/files.h"
#include "nlohmann/json.hpp"
#include "yaml-cpp/yaml.h"

namespace plimsoll {
namespace {

// `budget` counts nodes, since YAML's aliases can make a small file endless.
nlohmann::ordered_json JsonOfYaml(const YAML::Node& node, int& budget) {
  using Json = nlohmann::ordered_json;
  if (--budget < 0 || node.IsNull()) return nullptr;
  if (node.IsScalar()) {
    const bool is_quoted = node.Tag() == "!";
    if (bool flag = false; !is_quoted && YAML::convert<bool>::decode(node, flag)) return flag;
    const Json number = Json::parse(node.Scalar(), nullptr, /*allow_exceptions=*/false);
    return !is_quoted && number.is_number() ? number : Json(node.Scalar());
  }
  Json json = node.IsMap() ? Json::object() : Json::array();
  for (const auto& item : node) {
    if (node.IsMap()) {
      json[item.first.Scalar()] = JsonOfYaml(item.second, budget);
    } else {
      json.push_back(JsonOfYaml(item, budget));
    }
  }
  return json;
}

absl::StatusOr<ConfigEntry> EntryOf(const std::string& path, const YAML::Node& key,
                                    const YAML::Node& value) {
  ConfigEntry entry{.key = absl::AsciiStrToLower(key.Scalar()),
                    .origin = fmt::format("{}:{}: {}", path, key.Mark().line + 1, key.Scalar())};
  std::ranges::replace(entry.key, '_', '-');
  if (entry.key == "chat-template-kwargs" && value.IsMap()) {
    constexpr int kMaxValues = 1000;
    int budget = kMaxValues;
    entry.values = {JsonOfYaml(value, budget)
                        .dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace)};
    if (budget < 0) return InvalidArgument("{}: has over {} values", entry.origin, kMaxValues);
    return entry;
  }
  const std::vector<YAML::Node> items =
      value.IsSequence() ? std::vector<YAML::Node>(value.begin(), value.end()) : std::vector{value};
  for (const YAML::Node& item : items) {
    if (!item.IsScalar())
      return InvalidArgument("{}: needs a value or a list of values", entry.origin);
    entry.values.push_back(item.Scalar());
  }
  return entry;
}

absl::StatusOr<YAML::Node> ReadYamlFile(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadSmallFile(path, kMiB));
  try {
    return YAML::Load(text);
  } catch (const YAML::Exception& error) {
    return InvalidArgument("{}:{}: not YAML: {}", path, error.mark.line + 1, error.msg);
  }
}

// `holder` is what has the `known` flags.
absl::StatusOr<std::vector<ConfigEntry>> EntriesOf(const std::string& path,
                                                   const YAML::Node& mapping,
                                                   const std::set<std::string>& known,
                                                   std::string_view holder) {
  std::vector<ConfigEntry> entries;
  for (const auto& pair : mapping) {
    ASSIGN_OR_RETURN(ConfigEntry entry, EntryOf(path, pair.first, pair.second));
    if (!known.contains(entry.key)) {
      return InvalidArgument("{}: no {} has that flag; the flags are {}", entry.origin, holder,
                             absl::StrJoin(known, ", "));
    }
    if (std::ranges::count(entries, entry.key, &ConfigEntry::key) > 0) {
      return InvalidArgument("{}: is set twice; keep one, or write a list", entry.origin);
    }
    entries.push_back(std::move(entry));
  }
  return entries;
}

}  // namespace

absl::StatusOr<std::vector<ConfigEntry>> ReadConfigFile(const std::string& path,
                                                        const std::set<std::string>& known) {
  ASSIGN_OR_RETURN(const YAML::Node root, ReadYamlFile(path));
  if (!root.IsMap() && !root.IsNull()) {
    return InvalidArgument("{}: expected lines of 'flag: value', such as 'context: 8192'", path);
  }
  return EntriesOf(path, root, known, "command");
}

absl::StatusOr<std::vector<std::vector<ConfigEntry>>> ReadModelsFile(
    const std::string& path, const std::set<std::string>& known) {
  constexpr size_t kMostEntries = 1024;  // Aliases can repeat a large one.
  ASSIGN_OR_RETURN(const YAML::Node root, ReadYamlFile(path));
  if ((!root.IsSequence() && !root.IsNull()) || root.size() > kMostEntries) {
    return InvalidArgument("{}: expected a list of up to {} entries such as '- model: FILE.gguf'",
                           path, kMostEntries);
  }
  std::vector<std::vector<ConfigEntry>> models;
  for (const YAML::Node& item : root) {
    if (item.IsMap()) {
      ASSIGN_OR_RETURN(models.emplace_back(), EntriesOf(path, item, known, "model"));
    }
    if (!item.IsMap() || std::ranges::count(models.back(), "model", &ConfigEntry::key) == 0) {
      return InvalidArgument("{}:{}: an entry needs a line such as 'model: FILE.gguf'", path,
                             item.Mark().line + 1);
    }
  }
  return models;
}

}  // namespace plimsoll
