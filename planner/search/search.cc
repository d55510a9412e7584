#include "planner/search/search.h"

#include <algorithm>

#include "planner/core/binary_search.h"
#include "planner/cost/step_limits.h"
#include "planner/search/fit_search.h"
#include "planner/search/offload_choice.h"
#include "planner/search/speed_search.h"
#include "planner/search/stage_partitioner.h"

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

int BatchStreams(const Limits& limits, const PlanOptions& options) {
  return std::min(
      {limits.slots, limits.step_tokens, std::max(kUsualSequences, options.concurrency)});
}

Search::Search(ShardBytesTable& bytes_table, const Cluster& cluster, PlanOptions options)
    : bytes_table_(bytes_table),
      cluster_(cluster),
      options_(std::move(options)),
      orders_(OrdersForFit(cluster, options_, bytes_table.granularity().max_width())),
      packer_(bytes_table, cluster, options_) {}

Limits Search::SmallestLimits(int context) const {
  return LimitChoices(bytes_table_.model(), cluster_, options_, context).back();
}

std::optional<Split> Search::AnyFit(const Limits& limits, int64_t extra_bytes) {
  StagePartitioner partitioner(bytes_table_, cluster_, options_, limits, extra_bytes);
  for (const DeviceOrder& order : orders_) {
    if (std::optional<Split> split = FindFit(partitioner, order)) return split;
  }
  return std::nullopt;
}

bool Search::Fits(int context) {
  const Limits limits = SmallestLimits(context);
  // Packing is greedy, so only the edge that was found says for sure what a plan will accept.
  return AnyFit(limits, 0) || (packer_.AnyFit(limits) && context <= LongestContext());
}

int Search::LongestOffloadedContext() {
  const auto fits = [&](int pages) {
    return packer_.AnyFit(SmallestLimits(pages * kPageTokens)).has_value();
  };
  if (!longest_offloaded_) {
    const int most_pages = ContextLimit(options_.concurrency) / kPageTokens;
    longest_offloaded_ = fits(1) ? Largest(1, most_pages, fits) * kPageTokens : 0;
  }
  return *longest_offloaded_;
}

int Search::LongestContext() {
  const int most_pages = ContextLimit(options_.concurrency) / kPageTokens;
  int longest_pages = 0;
  for (const DeviceOrder& order : orders_) {
    const auto fits = [&](int pages) {
      StagePartitioner partitioner(bytes_table_, cluster_, options_,
                                   SmallestLimits(pages * kPageTokens));
      return FindFit(partitioner, order).has_value();
    };
    if (longest_pages < most_pages && fits(longest_pages + 1)) {
      longest_pages = Largest(longest_pages + 1, most_pages, fits);
    }
  }
  const int longest = longest_pages * kPageTokens;
  const bool offloads_more = options_.spill && longest_pages < most_pages &&
                             packer_.AnyFit(SmallestLimits(longest + kPageTokens));
  return offloads_more ? std::max(longest, LongestOffloadedContext()) : longest;
}

bool Search::Fits(const Limits& limits, int64_t spare_bytes) {
  return AnyFit(limits, -spare_bytes).has_value();
}

bool Search::Holds(const Split& split, const Limits& limits, int64_t spare_bytes) {
  StagePartitioner partitioner(bytes_table_, cluster_, options_, limits, -spare_bytes);
  return std::ranges::all_of(split, [&](const StageSplit& stage) {
    return stage.offloads.empty() ? partitioner.Holds(stage)
                                  : packer_.bytes().Holds(stage, limits, spare_bytes);
  });
}

int Search::LongestContext(const Solution& solution) {
  const auto fits = [&](int pages) {
    return Holds(solution.split, SmallestLimits(pages * kPageTokens), 0);
  };
  const int most_pages = ContextLimit(options_.concurrency) / kPageTokens;
  return Largest(solution.limits.pages_per_slot(), most_pages, fits) * kPageTokens;
}

std::vector<Workload> Search::Workloads(const Limits& limits) const {
  if (options_.objective == Objective::kLatency) return {OneRequest()};
  const int most_stages = static_cast<int>(cluster_.devices.size());
  std::vector<Workload> workloads;
  for (const int batches : kBatchCounts) {
    if (batches > std::min(most_stages, BatchStreams(limits, options_))) break;
    workloads.push_back(ManyStreams(BatchStreams(limits, options_), batches));
  }
  return workloads;
}

Solution Search::Solve(const Limits& limits, int64_t extra_bytes, const Split& fitting,
                       const std::vector<DeviceOrder>& orders) {
  StagePartitioner partitioner(bytes_table_, cluster_, options_, limits, extra_bytes);
  const bool for_latency = options_.objective == Objective::kLatency;
  Solution best{.limits = limits, .split = fitting};
  for (const Workload& workload : Workloads(limits)) {
    const SpeedModel speed(bytes_table_.model(), cluster_, limits.kv_type, workload);
    Split split = FindFastest(partitioner, speed, orders, best.split);
    EvenOut(partitioner, speed, split);
    const double rate = (for_latency ? 1 : BatchStreams(limits, options_)) / speed.Seconds(split);
    if (rate > best.speed.objective) best = {limits, std::move(split), {rate, rate}};
  }
  if (for_latency) {
    const Workload decode = OneToken(std::min(kShortDecodeContext, limits.context));
    best.speed.headline =
        1 / SpeedModel(model(), cluster_, limits.kv_type, decode).Seconds(best.split);
  }
  return best;
}

std::optional<Solution> Search::Fastest(const Limits& limits, int64_t spare_bytes) {
  const std::optional<Split> fitting = AnyFit(limits, -spare_bytes);
  if (!fitting) return std::nullopt;
  return Solve(limits, -spare_bytes, *fitting,
               OrdersForSpeed(cluster_, options_, bytes_table_.granularity().max_width()));
}

Solution Search::Fastest(int context) {
  const std::vector<Limits> choices = LimitChoices(model(), cluster_, options_, context);
  std::optional<Solution> whole;
  for (auto limits = choices.begin(); !whole && limits != choices.end(); ++limits) {
    whole = Fastest(*limits, 0);
  }
  std::optional<Solution> offloaded = FastestOffloaded(choices, /*must_fit=*/!whole);
  const bool offloads = !whole || (offloaded && BeatsWholeLayers(*this, *offloaded, *whole));
  return *std::move(offloads ? offloaded : whole);
}

std::optional<Solution> Search::FastestOffloaded(const std::vector<Limits>& choices,
                                                 bool must_fit) {
  for (const Limits& limits : choices) {
    std::vector<Split> candidates = packer_.Candidates(limits);
    if (!candidates.empty()) return ChooseOffload(*this, packer_, limits, std::move(candidates));
  }
  if (!must_fit) return std::nullopt;
  // The stages that hold the longest context hold any shorter one, although packing missed them.
  const Split longest = *packer_.AnyFit(SmallestLimits(LongestOffloadedContext()));
  return ChooseOffload(*this, packer_, choices.back(), {*packer_.Refill(longest, choices.back())});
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
