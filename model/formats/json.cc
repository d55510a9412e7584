#include "model/formats/json.h"

#include <algorithm>
#include <functional>

#include "base/json_limits.h"
#include "base/status.h"
#include "model/files/damage.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

using Json = nlohmann::json;

constexpr int kMaxDepth = 32;
constexpr int kMaxValues = 1'000'000;
constexpr size_t kMaxKeyBytes = 256;  // No key that we read is as long.

void Flatten(const Json& object, const std::string& prefix, Metadata& out) {
  for (const auto& [name, value] : object.items()) {
    if (prefix.size() + name.size() > kMaxKeyBytes) continue;
    const std::string key = prefix + name;
    if (value.is_object()) {
      Flatten(value, key + ".", out);
    } else if (value.is_boolean()) {
      out.values[key] = value.get<bool>();
    } else if (value.is_number_integer()) {
      out.values[key] = value.get<int64_t>();
    } else if (value.is_number()) {
      out.values[key] = value.get<double>();
    } else if (value.is_string()) {
      out.values[key] = value.get<std::string>();
    } else if (value.is_array() &&
               std::all_of(value.begin(), value.end(), std::mem_fn(&Json::is_string))) {
      out.values[key] = value.get<std::vector<std::string>>();
    } else if (value.is_array() &&
               std::all_of(value.begin(), value.end(), std::mem_fn(&Json::is_number))) {
      out.values[key] = value.get<std::vector<double>>();
    } else if (value.is_null()) {
      out.values[key] = std::vector<std::string>();
    }
  }
}

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view name, std::string_view text) {
  JsonLimitChecker<Json> checker(kMaxDepth, kMaxValues);
  if (Json::sax_parse(text, &checker)) {
    return absl::StatusOr<Json>(absl::in_place, Json::parse(text));
  }
  if (checker.is_malformed() && text.substr(0, 16).find('{') == std::string_view::npos) {
    return WrongKindOfFile(name, text, "JSON");
  }
  return InvalidArgument("{} {}", name, checker.problem());
}

absl::StatusOr<Metadata> FlattenJson(std::string_view name, std::string_view text) {
  ASSIGN_OR_RETURN(const Json json, ParseJson(name, text));
  if (!json.is_object()) return InvalidArgument("{} does not hold a JSON object", name);
  Metadata metadata;
  Flatten(json, "", metadata);
  return metadata;
}

}  // namespace plimsoll
