#include "model/formats/json.h"

#include <algorithm>
#include <functional>

#include "base/status.h"
#include "model/files/damage.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

using Json = nlohmann::json;

constexpr int kMaxDepth = 32;
constexpr int64_t kMaxValues = 1'000'000;
constexpr size_t kMaxKeyBytes = 256;  // No key that we read is as long.

// Counts without building anything, so that a hostile text is refused in constant memory.
class LimitChecker : public nlohmann::json_sax<Json> {
 public:
  bool null() override { return Value(); }
  bool boolean(bool) override { return Value(); }
  bool number_integer(int64_t) override { return Value(); }
  bool number_unsigned(uint64_t) override { return Value(); }
  bool number_float(double, const std::string&) override { return Value(); }
  bool string(std::string&) override { return Value(); }
  bool binary(binary_t&) override { return Value(); }
  bool key(std::string&) override { return true; }
  bool start_object(size_t) override { return ++depth_ <= kMaxDepth && Value(); }
  bool start_array(size_t) override { return ++depth_ <= kMaxDepth && Value(); }
  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return --depth_ >= 0; }
  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    const std::string_view message = error.what();
    syntax_error = Excerpt(message.substr(message.find(' ') + 1));  // Drops the exception's id.
    return false;
  }

  std::string syntax_error;

 private:
  bool Value() { return ++values_ <= kMaxValues; }

  int depth_ = 0;
  int64_t values_ = 0;
};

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
  LimitChecker checker;
  if (Json::sax_parse(text, &checker)) {
    return absl::StatusOr<Json>(absl::in_place, Json::parse(text));
  }
  if (checker.syntax_error.empty()) {
    return InvalidArgument("{} is over the limits for JSON: {} values, nested {} deep", name,
                           kMaxValues, kMaxDepth);
  }
  if (text.substr(0, 16).find('{') == std::string_view::npos) {
    return WrongKindOfFile(name, text, "JSON");
  }
  return InvalidArgument("{} is not valid JSON: {}", name, checker.syntax_error);
}

absl::StatusOr<Metadata> FlattenJson(std::string_view name, std::string_view text) {
  ASSIGN_OR_RETURN(const Json json, ParseJson(name, text));
  if (!json.is_object()) return InvalidArgument("{} does not hold a JSON object", name);
  Metadata metadata;
  Flatten(json, "", metadata);
  return metadata;
}

}  // namespace plimsoll
