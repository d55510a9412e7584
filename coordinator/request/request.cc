#include "coordinator/request/request.h"

#include <random>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "base/status.h"

namespace plimsoll {
namespace {

constexpr char kFieldPayload[] = "plimsoll/field";
constexpr char kOverflowPayload[] = "plimsoll/context_overflow";
constexpr char kContextPayload[] = "plimsoll/context";

}  // namespace

std::optional<int> MaxTokensOf(const Request& request, const RequestDefaults& defaults) {
  if (request.max_tokens) return request.max_tokens;
  return defaults.max_tokens ? defaults.max_tokens : request.fallback_max_tokens;
}

std::string NewRequestId(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}-{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

absl::Status FieldError(std::string_view field, std::string_view problem) {
  absl::Status status = InvalidArgument("{}: {}", field, problem);
  status.SetPayload(kFieldPayload, absl::Cord(std::string(field)));
  return status;
}

std::string FieldOf(const absl::Status& status) {
  return std::string(status.GetPayload(kFieldPayload).value_or(absl::Cord()));
}

absl::Status ContextOverflow(std::string_view field, int64_t prompt_tokens, int context,
                             bool is_lower_bound) {
  absl::Status status = FieldError(
      field,
      fmt::format("the prompt has {}{} tokens, and the context of {} tokens must hold it and "
                  "the answer; shorten it, or serve with a larger --context",
                  is_lower_bound ? "at least " : "", prompt_tokens, context));
  status.SetPayload(kOverflowPayload, absl::Cord(std::to_string(prompt_tokens)));
  status.SetPayload(kContextPayload, absl::Cord(std::to_string(context)));
  return status;
}

std::optional<Overflow> OverflowOf(const absl::Status& status) {
  const auto read = [&status](const char* payload, auto& number) {
    return absl::SimpleAtoi(std::string(status.GetPayload(payload).value_or(absl::Cord())),
                            &number);
  };
  Overflow overflow{};
  if (!read(kOverflowPayload, overflow.prompt_tokens) || !read(kContextPayload, overflow.context))
    return std::nullopt;
  return overflow;
}

}  // namespace plimsoll
