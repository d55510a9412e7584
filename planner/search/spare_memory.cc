#include "planner/search/spare_memory.h"

#include <algorithm>
#include <limits>

#include "planner/core/binary_search.h"
#include "planner/cost/host_ram.h"
#include "planner/cost/step_limits.h"

namespace plimsoll {
namespace {

constexpr int kSpareSequences = 8;
// The coordinator keeps a record of each page, so a tiny model does not fill a large card.
constexpr int kMostGrownPages = (1 << 22) / kPageTokens;
// In the main pool, a request that is added is taken to be at most this many windows long.
constexpr int kWindowsPerRequest = 8;
// This part of a device stays free, so that a shard can be kept when free memory wavers.
constexpr int kFreePerMargin = 128;
constexpr double kAsFastWithLargerPools = 0.995;
// Other splits are tried this often, and only for a gain of this part of the pools.
constexpr int kOtherSplits = 4;
constexpr double kWorthAnotherSplit = 0.1;

bool IsAllOnGpus(const Cluster& cluster, const Split& split) {
  return std::ranges::all_of(split, [&](const StageSplit& stage) {
    return cluster.devices[stage.devices.front()].kind == DeviceKind::kCuda;
  });
}

// Ever larger limits, by the number of pages that are added. None shrinks along the way.
class PoolGrowth {
 public:
  PoolGrowth(const Limits& least, const PlanOptions& options, bool is_on_gpus) : least_(least) {
    int64_t kv_pages = least.kv_pages;
    if (!HasFixedSizes(options)) kv_pages = int64_t{kSpareSequences} * least.pages_per_slot();
    if (options.objective == Objective::kThroughput && is_on_gpus) kv_pages = kMostGrownPages;
    more_kv_pages_ = std::max(
        0, static_cast<int>(std::min<int64_t>(kv_pages, kMostGrownPages)) - least.kv_pages);
    const int windows = std::min(least.slots, kSpareSequences);
    first_window_pages_ =
        std::max(0, WithWindows(least, windows).window_pages - least.window_pages);
  }

  int most() const { return first_window_pages_ + more_kv_pages_; }

  Limits At(int added) const {
    Limits limits = least_;
    const int for_windows = std::min(added, first_window_pages_);
    const int for_all = added - for_windows;
    limits.kv_pages += for_all;
    if (limits.window == 0) return limits;
    const int64_t one_window = CeilDiv(limits.window, kPageTokens) + 1;
    const int64_t one_request =
        std::min<int64_t>(limits.pages_per_slot(), kWindowsPerRequest * one_window);
    const int64_t wanted =
        least_.window_pages + for_windows + CeilDiv(for_all * one_window, one_request);
    limits.window_pages = static_cast<int>(
        std::clamp<int64_t>(wanted, 0, WithWindows(limits, limits.slots).window_pages));
    return limits;
  }

 private:
  Limits least_;
  int first_window_pages_ = 0;
  int more_kv_pages_ = 0;
};

int64_t MarginBytes(const Cluster& cluster, const Split& split) {
  int64_t least_free = std::numeric_limits<int64_t>::max();
  for (const StageSplit& stage : split) {
    for (const int device : stage.devices) {
      least_free = std::min(least_free, cluster.devices[device].free_bytes);
    }
  }
  return least_free / kFreePerMargin;
}

}  // namespace

bool HasFixedSizes(const PlanOptions& options) {
  return options.context || options.concurrency_was_given || options.concurrency > 1;
}

Solution GrowPools(Search& search, Solution solution) {
  const Cluster& cluster = search.cluster();
  const bool is_on_gpus = IsAllOnGpus(cluster, solution.split);
  const PoolGrowth growth(solution.limits, search.options(), is_on_gpus);
  const int64_t margin = MarginBytes(cluster, solution.split);
  const Solution least = solution;
  const auto most_held = [&](int from, const Split& split) {
    return Largest(from, growth.most(), [&](int added) {
      const Limits limits = growth.At(added);
      return search.Holds(split, limits, margin) &&
             KvTakesHalfOfRamAtMost(search.model(), cluster, split, limits);
    });
  };
  int added = most_held(0, solution.split);
  if (added > 0) solution.limits = growth.At(added);
  if (!is_on_gpus || added == growth.most()) return solution;

  // The fullest card bounds this split, and another may be as fast with more room.
  int most = Largest(added, growth.most(),
                     [&](int pages) { return search.Fits(growth.At(pages), margin); });
  const auto is_worth_trying = [&] {
    const Limits& now = solution.limits;
    const Limits then = growth.At(most);
    return then.kv_pages > (1 + kWorthAnotherSplit) * now.kv_pages ||
           then.window_pages > (1 + kWorthAnotherSplit) * now.window_pages;
  };
  for (int attempt = 0; attempt < kOtherSplits && is_worth_trying(); ++attempt) {
    const int tried = attempt == 0 ? most : added + (most - added + 1) / 2;
    std::optional<Solution> other = search.Fastest(growth.At(tried), margin);
    // A pipeline's steps must stay short, and these may have been lengthened.
    if (other && IsAllOnGpus(cluster, other->split) &&
        other->speed.IsAtLeast(kAsFastWithLargerPools, least.speed) &&
        (least.split.size() > 1 || other->split.size() == 1)) {
      solution = *std::move(other);
      added = most_held(tried, solution.split);
      solution.limits = growth.At(added);
    } else {
      most = tried - 1;
    }
  }
  return solution;
}

}  // namespace plimsoll
