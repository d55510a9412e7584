#include "cli/flags/flags.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "base/folded.h"

namespace plimsoll {
namespace {

absl::StatusOr<bool> ParseSwitch(const std::string& text) {
  const std::string word = Folded(text);
  bool value = word == "on";
  if (value || word == "off" || absl::SimpleAtob(word, &value)) return value;
  return InvalidArgument("'{}' is neither true nor false", text);
}

}  // namespace

void Flags::Add(const std::string& name, std::string text, std::string origin) {
  values_[name].push_back({std::move(text), std::move(origin)});
}

std::optional<std::string> Flags::Text(std::string_view name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) return std::nullopt;
  return found->second.back().text;
}

std::vector<std::string> Flags::List(std::string_view name) const {
  std::vector<std::string> texts;
  if (const auto found = values_.find(name); found != values_.end()) {
    for (const Value& value : found->second) texts.push_back(value.text);
  }
  return texts;
}

absl::StatusOr<bool> Flags::Switch(std::string_view name) const {
  return ReadOr(name, ParseSwitch, "false");
}

absl::StatusOr<int> WholeNumber::operator()(const std::string& text) const {
  int number = 0;
  if (absl::SimpleAtoi(text, &number) && number >= lowest && number <= highest) return number;
  return InvalidArgument("'{}' is not a whole number from {} to {}", text, lowest, highest);
}

absl::StatusOr<uint64_t> ParseSeed(const std::string& text) {
  uint64_t number = 0;
  if (absl::SimpleAtoi(text, &number)) return number;
  return InvalidArgument("'{}' is not a whole number from 0 to 2^64 - 1", text);
}

absl::StatusOr<absl::Duration> ParseTimeout(const std::string& text) {
  const std::string compact = absl::StrReplaceAll(Folded(text), {{" ", ""}});
  absl::Duration duration;
  if ((absl::ParseDuration(compact, &duration) || absl::ParseDuration(compact + "s", &duration)) &&
      duration >= absl::ZeroDuration()) {
    return duration;
  }
  return InvalidArgument("'{}' is not a duration, such as 90s or 5m", text);
}

}  // namespace plimsoll
