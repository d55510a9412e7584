#include "planner/search/spare_memory.h"

#include <algorithm>
#include <limits>

#include "planner/core/binary_search.h"
#include "planner/cost/host_ram.h"
#include "planner/cost/step_limits.h"
#include "shard/pool_sizes.h"

namespace plimsoll {
namespace {

constexpr int kSpareSequences = 8;
// The coordinator keeps a record of each page, so a tiny model does not fill a large card.
constexpr int kMostGrownPages = (1 << 22) / kPageTokens;
// This part of a device stays free, so that a shard can be kept when free memory wavers.
constexpr int kFreePerMargin = 128;
constexpr double kAsFastWithLargerPools = 0.995;
// Other splits are tried this often, and only for a gain of this part of the pools.
constexpr int kOtherSplits = 4;
constexpr double kWorthAnotherSplit = 0.1;
// The sequences that a step on GPUs may be enlarged to hold, and the tokens that each should have.
constexpr int kLargerSteps[] = {256, 128};
constexpr int kShortSequenceTokens = 512;

bool IsAllOnGpus(const Cluster& cluster, const Split& split) {
  return std::ranges::all_of(split, [&](const StageSplit& stage) {
    return cluster.devices[stage.devices.front()].kind == DeviceKind::kCuda;
  });
}

// Ever larger limits, by the number of entries that are added: first to the bounded pools, and then
// to the paged pool, with which the others keep pace. None shrinks along the way.
class PoolGrowth {
 public:
  PoolGrowth(const Limits& least, const PlanOptions& options, bool is_on_gpus)
      : least_(least),
        most_slots_(std::max(least.slots, std::min(least.sampled_rows, least.kv_pages()))) {
    int64_t kv_pages = least.kv_pages();
    if (!HasFixedSizes(options)) kv_pages = int64_t{kSpareSequences} * least.pages_per_slot();
    if (options.objective == Objective::kThroughput && is_on_gpus) kv_pages = kMostGrownPages;
    more_kv_pages_ = std::max(
        0, static_cast<int>(std::min<int64_t>(kv_pages, kMostGrownPages)) - least.kv_pages());
    for (const StateKind kind : kEveryStateKind) {
      if (!HasBoundedPool(least, kind)) continue;
      const int wanted = EntriesFor(kind, least, std::min(most_slots_, kSpareSequences));
      first_entries_[kind] = std::max(0, wanted - least.pools[kind].entries);
      all_first_entries_ += first_entries_[kind];
    }
  }

  int most() const { return all_first_entries_ + more_kv_pages_; }

  Limits At(int added) const {
    Limits limits = least_;
    const int more_pages = std::max(0, added - all_first_entries_);
    limits.kv_pages() += more_pages;
    for (const StateKind kind : kEveryStateKind) {
      if (!HasBoundedPool(limits, kind)) continue;
      const PoolRules rules = RulesOf(kind, limits);
      const int first = std::min(added, first_entries_[kind]);
      added -= first;
      const int64_t wanted =
          limits.pools[kind].entries + first +
          CeilDiv(more_pages * rules.entries_per_request, rules.pages_per_request);
      limits.pools[kind].entries =
          static_cast<int>(std::min<int64_t>(wanted, EntriesFor(kind, limits, most_slots_)));
    }
    return WithSlotsForPools(limits);
  }

 private:
  Limits least_;
  int most_slots_;
  PerState<int> first_entries_;
  int all_first_entries_ = 0;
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
    return std::ranges::any_of(kEveryStateKind, [&](StateKind kind) {
      return then.pools[kind].entries > (1 + kWorthAnotherSplit) * now.pools[kind].entries;
    });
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

}  // namespace

bool HasFixedSizes(const PlanOptions& options) {
  return options.context || options.concurrency_was_given || options.concurrency > 1;
}

Solution UseSpareMemory(Search& search, Solution solution) {
  const PlanOptions& options = search.options();
  for (const int sequences : kLargerSteps) {
    const bool is_asked_for = options.concurrency > sequences / 2;
    if (!is_asked_for && options.objective != Objective::kThroughput) continue;
    Solution larger = solution;
    Limits& limits = larger.limits;
    if (!IsAllOnGpus(search.cluster(), larger.split) || limits.step_tokens < sequences) continue;
    limits.sampled_rows = sequences;
    limits.slots = std::max(limits.slots, std::min(sequences, limits.kv_pages()));
    limits = WithSlotsForPools(limits);
    if (!search.Holds(larger.split, limits, 0)) continue;
    larger = GrowPools(search, larger);
    const int short_sequences = limits.kv_pages() / (kShortSequenceTokens / kPageTokens);
    if (is_asked_for || std::min(limits.slots, short_sequences) >= sequences) return larger;
  }
  return GrowPools(search, std::move(solution));
}

}  // namespace plimsoll
