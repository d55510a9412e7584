#include "coordinator/sharing/shared_search.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <memory>
#include <mutex>
#include <tuple>
#include <utility>

#include "planner/move_plan.h"

namespace plimsoll {
namespace {

// Cards of one kind never measure quite the same.
constexpr double kNoiseOfMemory = 0.005;
constexpr double kNoiseOfSpeed = 0.05;
constexpr size_t kMostSharedSearches = 32;

bool AreWithin(double noise, double one, double other) {
  return std::abs(one - other) <= noise * std::max(one, other);
}

bool AreAlikeSizes(int64_t one, int64_t other) {
  return AreWithin(kNoiseOfMemory, static_cast<double>(one), static_cast<double>(other));
}

bool AreAlikeLinks(const Link& one, const Link& other) {
  return one.name == other.name &&
         AreWithin(kNoiseOfSpeed, one.bytes_per_second, other.bytes_per_second) &&
         AreWithin(kNoiseOfSpeed, one.latency_seconds, other.latency_seconds);
}

bool AreAlikeRates(const MeasuredRates& one, const MeasuredRates& other) {
  const auto are_alike = [](const Rate& ours, const Rate& theirs) {
    return AreWithin(kNoiseOfSpeed, ours.bytes_per_second, theirs.bytes_per_second) &&
           AreWithin(kNoiseOfSpeed, ours.operations_per_second, theirs.operations_per_second);
  };
  return are_alike(one.attention, other.attention) &&
         std::ranges::equal(
             one.products, other.products, [&](const auto& ours, const auto& theirs) {
               return ours.first == theirs.first && are_alike(ours.second, theirs.second);
             });
}

bool AreAlikeHosts(const Host& one, const Host& other) {
  // The coordinator takes of a host's RAM, which matters only where that is known.
  return AreAlikeLinks(one.link, other.link) && AreAlikeSizes(one.free_bytes, other.free_bytes) &&
         AreAlikeSizes(one.memory_bytes, other.memory_bytes) &&
         (one.free_bytes == 0 || one.runs_coordinator == other.runs_coordinator);
}

bool AreAlikeDevices(const Device& one, const Device& other) {
  const auto kind = [](const Device& device) {
    return std::tie(device.name, device.host, device.kind, device.compute_capability,
                    device.has_display, device.spill_only, device.bridge, device.lacks_peer_access,
                    device.link_bytes, device.threads);
  };
  return kind(one) == kind(other) && AreAlikeSizes(one.free_bytes, other.free_bytes) &&
         AreAlikeLinks(one.slot.value_or(Link()), other.slot.value_or(Link())) &&
         AreWithin(kNoiseOfSpeed, one.bandwidth_bytes_per_second,
                   other.bandwidth_bytes_per_second) &&
         AreWithin(kNoiseOfSpeed, one.operations_per_second, other.operations_per_second) &&
         AreAlikeRates(one.rates, other.rates);
}

class SearchMemory {
 public:
  explicit SearchMemory(PlanSearch search) : search_(std::move(search)) {}

  absl::StatusOr<Plan> Answer(const ModelSpec& model, const Cluster& cluster,
                              const PlanOptions& options) {
    // To keep a context that was promised, the last byte may count.
    if (options.promised_context > 0) return search_(model, cluster, options);
    const std::shared_ptr<Entry> entry = EntryFor(cluster, options);
    bool is_own = false;
    std::call_once(entry->searched, [&] {
      entry->plan = search_(model, cluster, options);
      is_own = true;
    });
    if (is_own) return entry->plan;
    if (entry->plan.ok() && entry->plan->fits) {
      std::vector<int> devices;
      for (const Placement* placement : entry->plan->Placements()) {
        devices.push_back(placement->device);
      }
      if (std::optional<Plan> moved = MovePlan(model, *entry->plan, cluster, devices)) {
        moved->faster = entry->plan->faster;
        return *std::move(moved);
      }
    }
    return search_(model, cluster, options);
  }

 private:
  struct Entry {
    Cluster cluster;
    PlanOptions options;
    std::once_flag searched;  // Those that ask meanwhile wait for the first.
    absl::StatusOr<Plan> plan;
  };

  std::shared_ptr<Entry> EntryFor(const Cluster& cluster, const PlanOptions& options) {
    const auto varied = [](const PlanOptions& any) {
      return std::tie(any.context, any.concurrency, any.stage_widths);
    };
    const std::lock_guard lock(mutex_);
    for (const std::shared_ptr<Entry>& entry : entries_) {
      if (varied(entry->options) == varied(options) &&
          AreAlikeLinks(entry->cluster.network, cluster.network) &&
          std::ranges::equal(entry->cluster.hosts, cluster.hosts, AreAlikeHosts) &&
          std::ranges::equal(entry->cluster.devices, cluster.devices, AreAlikeDevices)) {
        return entry;
      }
    }
    if (entries_.size() == kMostSharedSearches) entries_.pop_back();
    const std::shared_ptr<Entry>& added = entries_.emplace_front(std::make_shared<Entry>());
    added->cluster = cluster;
    added->options = options;
    return added;
  }

  const PlanSearch search_;
  std::mutex mutex_;
  std::deque<std::shared_ptr<Entry>> entries_;  // The latest first.
};

}  // namespace

PlanSearch SharedSearch(PlanSearch search) {
  return std::bind_front(&SearchMemory::Answer, std::make_shared<SearchMemory>(std::move(search)));
}

}  // namespace plimsoll
