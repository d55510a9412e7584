#include "planner/core/options.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/folded.h"
#include "base/status.h"
#include "model/weights/quantize.h"

namespace plimsoll {
absl::StatusOr<std::optional<int>> ParseContext(std::string_view text) {
  std::string digits = Folded(text);
  if (digits == "auto") return std::optional<int>();
  const int unit = digits.ends_with('k') ? 1 << 10 : digits.ends_with('m') ? 1 << 20 : 1;
  if (unit > 1) digits.pop_back();
  int64_t count = 0;
  if (!absl::SimpleAtoi(digits, &count) || count < 1) {
    return InvalidArgument(
        "'{}' is not a context; write a number of tokens, such as 8192 or 32k, or auto", text);
  }
  if (count > kMaxContext / unit) {
    return InvalidArgument("a context of {} is over the limit of {} tokens", text, kMaxContext);
  }
  return std::optional<int>(count * unit);
}

std::string ContextName(std::optional<int> context) {
  return context ? std::to_string(*context) : "auto";
}

absl::StatusOr<TensorType> ParseKvType(std::string_view text) {
  std::vector<std::string> names;
  for (const TensorType type : kKvTypes) {
    names.push_back(KvTypeName(type));
    if (names.back() == Folded(text)) return type;
  }
  return InvalidArgument("'{}' is not a KV type; choose from {}", text, absl::StrJoin(names, ", "));
}

std::string KvTypeName(TensorType type) { return Folded(InfoOf(type).name); }

absl::StatusOr<std::optional<TensorType>> ParseQuantize(std::string_view text) {
  if (Folded(text) == "none") return std::optional<TensorType>();
  ASSIGN_OR_RETURN(const TensorType type, ParseQuantizeType(Folded(text)));
  return std::optional(type);
}

absl::StatusOr<Objective> ParseObjective(std::string_view text) {
  for (const Objective objective : {Objective::kLatency, Objective::kThroughput}) {
    if (ObjectiveName(objective) == Folded(text)) return objective;
  }
  return InvalidArgument("'{}' is not an objective; choose latency or throughput", text);
}

std::string ObjectiveName(Objective objective) {
  return objective == Objective::kLatency ? "latency" : "throughput";
}

absl::StatusOr<Speculation> ParseSpeculation(std::string_view text) {
  using enum Speculation;
  for (const Speculation method : {kAuto, kNone, kNgram, kMtp, kDraft}) {
    if (SpeculationName(method) == Folded(text)) return method;
  }
  return InvalidArgument("'{}' is not a way to speculate; choose auto, none, ngram, mtp or draft",
                         text);
}

std::string SpeculationName(Speculation method) {
  constexpr const char* kNames[] = {"auto", "none", "ngram", "mtp", "draft"};
  return kNames[static_cast<int>(method)];
}

absl::StatusOr<std::optional<int>> ParseReplicas(std::string_view text) {
  const std::string word = Folded(text);
  if (word == "auto") return std::optional<int>();
  int count = 0;
  if (absl::SimpleAtoi(word, &count) && count >= 1 && count <= kMaxDevices) {
    return std::optional(count);
  }
  return InvalidArgument("'{}' is not a number of replicas from 1 to {}, or auto", text,
                         kMaxDevices);
}

absl::StatusOr<std::vector<int>> ParseStages(std::string_view text) {
  const std::string list = Folded(text);
  std::vector<int> widths;
  if (list == "auto") return widths;
  for (const absl::string_view entry : absl::StrSplit(list, ',')) {
    int width = 0;
    if (!absl::SimpleAtoi(entry, &width) || width < 1 || width > kMaxDevices) {
      return InvalidArgument(
          "'{}' is not a list of stage widths from 1 to {}; write 1,1 for a two-stage pipeline, "
          "3 for three-way tensor parallel, or auto",
          text, kMaxDevices);
    }
    widths.push_back(width);
  }
  return widths;
}

std::string StagesName(const std::vector<int>& widths) {
  return widths.empty() ? "auto" : absl::StrJoin(widths, ",");
}

}  // namespace plimsoll
