#ifndef PLIMSOLL_CLI_FLAGS_FLAGS_H_
#define PLIMSOLL_CLI_FLAGS_FLAGS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/status.h"

namespace plimsoll {

// The values that a command was given, as typed.
class Flags {
 public:
  // `origin` says where it was typed, for errors. A later value overrides an earlier one.
  void Add(const std::string& name, std::string text, std::string origin);

  bool Has(std::string_view name) const { return values_.contains(name); }
  std::optional<std::string> Text(std::string_view name) const;
  // Every value of a flag that repeats.
  std::vector<std::string> List(std::string_view name) const;

  // Leaves `out` as it is if the flag was not given. `parse` maps text to a StatusOr.
  template <typename Parser, typename T>
  absl::Status Read(std::string_view name, const Parser& parse, T& out) const {
    const auto found = values_.find(name);
    if (found == values_.end()) return absl::OkStatus();
    const Value& value = found->second.back();
    auto parsed = parse(value.text);
    if (!parsed.ok()) return WithContext(parsed.status(), value.origin);
    out = *std::move(parsed);
    return absl::OkStatus();
  }

  // Parses `fallback` if the flag was not given.
  template <typename Parser>
  auto ReadOr(std::string_view name, const Parser& parse, const std::string& fallback) const {
    const auto found = values_.find(name);
    if (found == values_.end()) return parse(fallback);
    auto parsed = parse(found->second.back().text);
    if (!parsed.ok()) parsed = WithContext(parsed.status(), found->second.back().origin);
    return parsed;
  }

  absl::StatusOr<bool> Switch(std::string_view name) const;

 private:
  struct Value {
    std::string text;
    std::string origin;
  };

  std::map<std::string, std::vector<Value>, std::less<>> values_;
};

// Parsers for Flags::Read.
struct WholeNumber {
  int lowest;
  int highest;

  absl::StatusOr<int> operator()(const std::string& text) const;
};
absl::StatusOr<uint64_t> ParseSeed(const std::string& text);
// "90s", "5m" or "1h30m"; a bare number is seconds.
absl::StatusOr<absl::Duration> ParseTimeout(const std::string& text);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_FLAGS_FLAGS_H_
