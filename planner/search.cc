#include "planner/search.h"

#include <algorithm>

#include "planner/budget.h"
#include "planner/dealer.h"
#include "planner/fit_search.h"
#include "planner/largest.h"
#include "planner/speed_search.h"

namespace plimsoll {
namespace {

// More than any model and cache within the limits, and less than would overflow over all devices.
constexpr int64_t kMostExtraBytes = int64_t{1} << 52;
// The nearest split is found to within this part of what it lacks.
constexpr int kNearestPrecision = 64;
constexpr int kBatchCounts[] = {1, 2, 3, 4, 8, 16};

}  // namespace

int ContextLimit(int concurrency) {
  return std::min(kMaxContext / kPageTokens, kMaxKvPages / concurrency) * kPageTokens;
}

int BatchStreams(const Limits& limits) { return std::min(limits.slots, limits.step_tokens); }

Search::Search(Prices& prices, const Cluster& cluster, PlanOptions options)
    : prices_(prices),
      cluster_(cluster),
      options_(std::move(options)),
      lineups_(LineupsForFit(cluster, options_, prices.cuts().max_width())) {}

Limits Search::SmallestLimits(int context) const {
  return LimitChoices(prices_.model(), cluster_, options_, context).back();
}

std::optional<Split> Search::AnyFit(const Limits& limits, int64_t extra_bytes) {
  Dealer dealer(prices_, cluster_, options_, limits, extra_bytes);
  for (const Lineup& lineup : lineups_) {
    if (std::optional<Split> split = FindFit(dealer, lineup)) return split;
  }
  return std::nullopt;
}

bool Search::Fits(int context) { return AnyFit(SmallestLimits(context), 0).has_value(); }

int Search::LongestContext() {
  const int most_pages = ContextLimit(options_.concurrency) / kPageTokens;
  int longest_pages = 0;
  for (const Lineup& lineup : lineups_) {
    const auto fits = [&](int pages) {
      Dealer dealer(prices_, cluster_, options_, SmallestLimits(pages * kPageTokens));
      return FindFit(dealer, lineup).has_value();
    };
    if (longest_pages < most_pages && fits(longest_pages + 1)) {
      longest_pages = Largest(longest_pages + 1, most_pages, fits);
    }
  }
  return longest_pages * kPageTokens;
}

int Search::LongestContext(const Solution& solution) {
  const auto fits = [&](int pages) {
    Dealer dealer(prices_, cluster_, options_, SmallestLimits(pages * kPageTokens));
    return std::ranges::all_of(solution.split,
                               [&](const StageSplit& stage) { return dealer.Holds(stage); });
  };
  const int most_pages = ContextLimit(options_.concurrency) / kPageTokens;
  return Largest(solution.limits.pages_per_slot(), most_pages, fits) * kPageTokens;
}

std::vector<Workload> Search::Workloads(const Limits& limits) const {
  if (options_.objective == Objective::kLatency) return {OneRequest()};
  const int most_stages = static_cast<int>(cluster_.devices.size());
  std::vector<Workload> workloads;
  for (const int batches : kBatchCounts) {
    if (batches > std::min(most_stages, BatchStreams(limits))) break;
    workloads.push_back(ManyStreams(BatchStreams(limits), batches));
  }
  return workloads;
}

Solution Search::Solve(const Limits& limits, int64_t extra_bytes, const Split& fitting,
                       const std::vector<Lineup>& lineups) {
  Dealer dealer(prices_, cluster_, options_, limits, extra_bytes);
  Solution best{.limits = limits, .split = fitting};
  for (const Workload& workload : Workloads(limits)) {
    const SpeedModel speed(prices_.model(), cluster_, limits.kv_type, workload);
    Split split = FindFastest(dealer, speed, lineups, best.split);
    EvenOut(dealer, speed, split);
    const double seconds = speed.Seconds(split);
    if (best.seconds == 0 || seconds < best.seconds) best = {limits, std::move(split), seconds};
  }
  return best;
}

Solution Search::Fastest(int context) {
  const std::vector<Limits> choices = LimitChoices(prices_.model(), cluster_, options_, context);
  auto limits = choices.begin();
  std::optional<Split> fitting;
  while (!(fitting = AnyFit(*limits, 0))) ++limits;
  return Solve(*limits, 0, *fitting,
               LineupsForSpeed(cluster_, options_, prices_.cuts().max_width()));
}

std::optional<Solution> Search::Nearest(int context) {
  const Limits limits = SmallestLimits(context);
  int64_t too_little = 0;
  int64_t enough = kKiB;
  std::optional<Split> fitting;
  while (!(fitting = AnyFit(limits, enough))) {
    if (enough >= kMostExtraBytes) return std::nullopt;
    too_little = enough;
    enough *= 4;
  }
  while (enough - too_little > enough / kNearestPrecision + 1) {
    const int64_t middle = too_little + (enough - too_little) / 2;
    std::optional<Split> split = AnyFit(limits, middle);
    (split ? enough : too_little) = middle;
    if (split) fitting = std::move(split);
  }
  return Solve(limits, enough, *fitting, {});
}

}  // namespace plimsoll
