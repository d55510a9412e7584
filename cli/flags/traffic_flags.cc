#include "cli/flags/traffic_flags.h"

#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "base/folded.h"
#include "base/log.h"

namespace plimsoll {
namespace {

// A simulation takes time for every token.
constexpr int kMostTrafficPromptTokens = 1 << 20;
constexpr int kMostTrafficAnswerTokens = 1 << 15;
constexpr int64_t kMostTrialTokens = 50'000'000;

// "2.5", "2.5/s", "150/min" or "9000/h"
absl::StatusOr<double> ParseRequestRate(const std::string& text) {
  constexpr std::pair<std::string_view, int> kUnits[] = {
      {"", 1}, {"/s", 1}, {"/m", 60}, {"/min", 60}, {"/h", 3600}};
  const std::string typed = absl::StrReplaceAll(Folded(text), {{" ", ""}});
  for (const auto& [unit, seconds] : kUnits) {
    double count = 0;
    if (typed.ends_with(unit) &&
        absl::SimpleAtod(typed.substr(0, typed.size() - unit.size()), &count) &&
        count / seconds >= 1e-4 && count / seconds <= 1e6) {
      return count / seconds;
    }
  }
  return InvalidArgument(
      "'{}' is not a rate from 0.0001 to 1000000 requests a second, such as 2.5 or 150/min", text);
}

absl::StatusOr<double> ParseLatencyLimit(const std::string& text) {
  const absl::StatusOr<absl::Duration> limit = ParseTimeout(text);
  if (limit.ok() && *limit > absl::ZeroDuration() && *limit <= absl::Hours(24)) {
    return absl::ToDoubleSeconds(*limit);
  }
  return InvalidArgument("'{}' is not a time above 0 and up to 24h, such as 50ms or 2s", text);
}

}  // namespace

std::vector<FlagSpec> TrafficFlags() {
  return {{"rate", "R", "Requests a second, or R/min, that come at random; also finds the highest"},
          {"ttft", "TIME", "With --rate: 90% of requests must have their first token by then"},
          {"itl", "TIME", "With --rate: 90% of answers must average no more between tokens"},
          {"requests", "N",
           "With --rate: the requests in each trial (twice what runs at once, or more)"}};
}

absl::StatusOr<std::optional<Traffic>> ReadTraffic(const Flags& flags) {
  if (!flags.Has("rate")) {
    for (const char* flag : {"ttft", "itl", "requests"}) {
      if (flags.Has(flag)) return InvalidArgument("--{} is for a load; give its --rate", flag);
    }
    return std::nullopt;
  }
  Traffic traffic;
  RETURN_IF_ERROR(flags.Read("rate", ParseRequestRate, traffic.rate));
  RETURN_IF_ERROR(
      flags.Read("prompt-tokens", WholeNumber{1, kMostTrafficPromptTokens}, traffic.prompt_tokens));
  RETURN_IF_ERROR(
      flags.Read("max-tokens", WholeNumber{1, kMostTrafficAnswerTokens}, traffic.max_tokens));
  RETURN_IF_ERROR(flags.Read("ttft", ParseLatencyLimit, traffic.ttft_seconds));
  RETURN_IF_ERROR(flags.Read("itl", ParseLatencyLimit, traffic.itl_seconds));
  RETURN_IF_ERROR(flags.Read("requests", WholeNumber{2, kMostTrialRequests}, traffic.requests));
  const int64_t each = traffic.prompt_tokens + traffic.max_tokens;
  if (each * traffic.requests.value_or(1) > kMostTrialTokens) {
    return InvalidArgument("a trial may have {} tokens in all; give --requests {} or fewer",
                           kMostTrialTokens, kMostTrialTokens / each);
  }
  return traffic;
}

void WarnOfShortTrials(const Traffic& traffic, int at_once) {
  const int enough = kLeastTrialFillings * at_once;
  if (traffic.requests.value_or(enough) >= enough) return;
  LogWarning(
      "trials of {} requests are short where {} run at once, so a lasting load may have another "
      "capacity and longer waits; leave out --requests, or give {} or more",
      *traffic.requests, at_once, enough);
}

}  // namespace plimsoll
