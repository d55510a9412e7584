#include "cli/commands/bench_rate.h"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

#include "base/clock.h"
#include "base/wrap.h"
#include "cli/commands/bench_run.h"
#include "cli/flags/traffic_flags.h"
#include "cli/host/local_cluster.h"
#include "cli/terminal/files.h"
#include "cli/terminal/message_json.h"
#include "cli/terminal/signals.h"
#include "coordinator/forecast/traffic_report.h"
#include "planner/core/wording.h"
#include "planner/replicas/auto_replicas.h"
#include "plimsoll/v1/cluster.pb.h"
#include "plimsoll/v1/plan.pb.h"

namespace plimsoll {
namespace {

constexpr int kUsualBenchRequests = 100;
constexpr double kMeasuredRatePrecision = 0.05;

// The requests that may have tokens to read.
class WokenRequests {
 public:
  void Wake(int request) {
    const std::lock_guard lock(mutex_);
    woken_.insert(request);
    changed_.notify_one();
  }

  std::set<int> Take(absl::Duration wait) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, absl::ToChronoNanoseconds(wait), [this] { return !woken_.empty(); });
    return std::exchange(woken_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::set<int> woken_;
};

// As RateSearch::Serve. One thread sends and reads, so that it takes little from CPU workers. Each
// `seed` has other prompts.
absl::StatusOr<std::vector<RequestTimes>> ServeTrial(Engine& engine, const Traffic& traffic,
                                                     const std::vector<double>& arrivals,
                                                     int seed) {
  const int count = static_cast<int>(arrivals.size());
  Prompts prompts = RandomPrompts(count, traffic.prompt_tokens, engine.model_info().vocab, seed);
  std::vector<RequestTimes> times(count);
  const auto woken = std::make_shared<WokenRequests>();
  std::map<int, std::unique_ptr<Generation>> running;
  const absl::Time start = MonotonicNow();
  const auto now = [start] { return absl::ToDoubleSeconds(MonotonicNow() - start); };
  for (int next = 0; next < count || !running.empty();) {
    if (CaughtSignal() != 0) return Cancelled("stopped by a signal");
    for (; next < count && arrivals[next] <= now(); ++next) {
      times[next].arrival = arrivals[next];
      ASSIGN_OR_RETURN(running[next],
                       engine.Generate({.prompt = std::move(prompts.tokens[next]),
                                        .sampling = {.temperature = 0, .repetition_penalty = 1},
                                        .max_tokens = traffic.max_tokens,
                                        .ignore_eos = true,
                                        .on_progress = [woken, next] { woken->Wake(next); }}));
    }
    absl::Duration wait = kSignalPollPeriod;
    if (next < count) wait = std::min(wait, absl::Seconds(arrivals[next] - now()));
    for (const int request : woken->Take(wait)) {
      while (running.contains(request)) {
        ASSIGN_OR_RETURN(const auto event, running[request]->Next(absl::ZeroDuration()));
        if (!event) break;
        times[request].last_token = now();
        if (times[request].first_token == 0) times[request].first_token = times[request].last_token;
        if (running[request]->done()) running.erase(request);
      }
    }
  }
  return times;
}

// Of that length. Every replica is taken to be like the first.
int RequestsAtOnce(const Coordinator& coordinator, int tokens) {
  const std::optional<Assignment> first = coordinator.assignment();
  if (!first) return 1;
  const v1::GetStatusResponse status = coordinator.Describe();
  const int64_t serving =
      std::ranges::count(status.workers(), v1::WORKER_STATE_READY, &v1::Worker::state);
  const int replicas = std::max(1, static_cast<int>(serving / std::ssize(first->seats)));
  return replicas * StreamsHeld(first->plan.limits, tokens);
}

// At a low rate a trial takes hours, which the user should know before it does.
void AnnounceTrial(int number, const std::vector<double>& arrivals) {
  const int count = static_cast<int>(arrivals.size());
  std::string pace = "at once";
  if (const double seconds = arrivals.back(); seconds > 0) {
    pace =
        fmt::format("at {:.3g} a second, for {} or more", ArrivalSeconds(count, 1).back() / seconds,
                    absl::FormatDuration(absl::Ceil(absl::Seconds(seconds), absl::Seconds(1))));
  }
  fmt::print(stderr, "Trial {}: {} {}\n", number, Counted(count, "request"), pace);
}

std::string TrialTable(const Traffic& traffic, const TrafficResult& result) {
  constexpr size_t kLabelColumns = 10;
  std::string text = TrafficVerdict(result.asked.meets()) + "\n\n";
  for (const Fact& fact : TrafficFacts(traffic, result)) {
    text += fmt::format("{:<{}}{}\n", fact.label, kLabelColumns, Wrapped(fact.text, kLabelColumns));
  }
  text += fmt::format("\nThe 90th percentiles of {} requests\n{:>10}{:>12}{:>12}\n",
                      result.requests, "Rate", "TTFT, ms", "ITL, ms");
  for (const RateTrial& trial : result.trials) {
    text += fmt::format("{:10.3f}{:12.1f}{:12.1f}  {}\n", trial.rate, 1e3 * trial.first_token.p90,
                        1e3 * trial.between_tokens.p90, trial.meets() ? "met" : "missed");
  }
  return text;
}

}  // namespace

absl::Status BenchRate(Flags flags, const Traffic& traffic) {
  for (const char* other : {"streams", "repeat", "cached-tokens", "prompt-file", "profile"}) {
    if (flags.Has(other)) return InvalidArgument("give --rate or --{}, not both", other);
  }
  ASSIGN_OR_RETURN(const bool json, flags.Switch("json"));
  // What `plan --rate` tries first. It too guesses no tokens.
  if (!flags.Has("objective")) flags.Add("objective", "throughput", "--rate");
  if (!flags.Has("replicas")) flags.Add("replicas", "auto", "--rate");
  if (!flags.Has("speculate") && !flags.Has("draft")) flags.Add("speculate", "none", "--rate");
  flags.Add("max-queue", std::to_string(2 * kMostTrialRequests), "--requests");
  Access access = LocalCluster::PrivateAccess();
  const int tokens = traffic.prompt_tokens + traffic.max_tokens;
  // Any more than the usual number are bounded by the KV pools, and fit in the default budget.
  access.request_memory +=
      traffic.requests.value_or(kUsualBenchRequests) * (4 * kKiB + int64_t{16} * tokens);
  ASSIGN_OR_RETURN(const std::unique_ptr<LocalCluster> cluster, LocalCluster::Start(flags, access));
  RETURN_IF_ERROR(cluster->AwaitServing());
  Engine& engine = cluster->server().engine();
  if (const int context = engine.model_info().context; context < tokens) {
    return InvalidArgument(
        "--prompt-tokens and --max-tokens come to {}, and the context is {}; raise --context",
        tokens, context);
  }

  const int at_once = RequestsAtOnce(cluster->server().coordinator(), tokens);
  WarnOfShortTrials(traffic, at_once);
  const int requests = traffic.requests.value_or(
      std::clamp(kLeastTrialFillings * at_once, kUsualBenchRequests, kMostTrialRequests));

  int trials = 0;
  // A worker's first steps are slow, so each of several replicas should have had one.
  const Traffic warm_up{.prompt_tokens = std::min(traffic.prompt_tokens, 8),
                        .max_tokens = std::min(traffic.max_tokens, 2)};
  RETURN_IF_ERROR(ServeTrial(engine, warm_up, std::vector<double>(8), trials++).status());
  RateSearch search(traffic, requests, [&](const std::vector<double>& arrivals) {
    AnnounceTrial(trials, arrivals);
    return ServeTrial(engine, traffic, arrivals, trials++);
  });
  ASSIGN_OR_RETURN(const TrafficResult result, search.Finish(kMeasuredRatePrecision));
  if (!json) return Print(TrialTable(traffic, result));
  v1::TrafficReport message;
  ToProto(traffic, result, &message);
  return PrintJson(message);
}

}  // namespace plimsoll
