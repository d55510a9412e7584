#include "planner/search/offload_packer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "planner/core/binary_search.h"
#include "planner/cost/runtime_bytes.h"
#include "planner/search/stage_partitioner.h"

namespace plimsoll {
namespace {

constexpr int kStageWidths[] = {1, 2, 3, 4, 8};
// The share of the RAM is found to one part in this many.
constexpr int kRamLevels = 4096;
// Hosts whose RAM is faster by less than this are filled together.
constexpr double kFasterRam = 1.1;

// For each host, the number of steps in speed that its RAM is behind the fastest.
std::vector<int> RamClasses(const Cluster& cluster) {
  std::vector<double> speeds(cluster.hosts.size());
  for (const Device& device : cluster.devices) {
    if (device.spill_only) speeds[device.host] += device.bandwidth_bytes_per_second;
  }
  std::vector<int> hosts(speeds.size()), classes(speeds.size());
  std::iota(hosts.begin(), hosts.end(), 0);
  std::ranges::sort(hosts, std::greater(), [&](int host) { return speeds[host]; });
  for (int first = hosts.front(); const int host : hosts) {
    const bool is_behind = speeds[host] > 0 && speeds[host] * kFasterRam < speeds[first];
    classes[host] = classes[first] + (is_behind ? 1 : 0);
    if (is_behind) first = host;
  }
  return classes;
}

}  // namespace

OffloadPacker::OffloadPacker(ShardBytesTable& bytes_table, const Cluster& cluster,
                             const PlanOptions& options)
    : granularity_(bytes_table.granularity()),
      cluster_(cluster),
      layers_(static_cast<int>(bytes_table.model().layers.size())),
      is_forced_(!options.stage_widths.empty()),
      bytes_(bytes_table, cluster, options) {
  const auto lends = [&](int card) { return bytes_.budget_bytes(cluster.devices[card].host) > 0; };
  std::vector<int> cards;
  std::vector<double> host_speeds(cluster.hosts.size());
  for (int i = 0; i < std::ssize(cluster.devices); ++i) {
    const Device& card = cluster.devices[i];
    if (card.kind != DeviceKind::kCuda || bytes_.usable_bytes(i) <= ContextBytes(card)) continue;
    cards.push_back(i);
    host_speeds[card.host] = std::max(host_speeds[card.host], card.bandwidth_bytes_per_second);
  }
  if (std::ranges::none_of(cards, lends)) return;
  std::ranges::stable_sort(cards, {}, [&](int i) {
    const Device& card = cluster.devices[i];
    return std::tuple(!lends(i), -host_speeds[card.host], card.host, -card.free_bytes);
  });
  if (is_forced_) {
    GroupAsForced(cards, options.stage_widths);
    return;
  }
  // A slow network or a slow card may cost more than its memory saves.
  std::vector<int> first_hosts = cards;
  std::erase_if(first_hosts, [&](int card) {
    return cluster.devices[card].host != cluster.devices[cards.front()].host;
  });
  for (const int width : kStageWidths) {
    if (width > granularity_.max_width()) break;
    GroupByHost(cards, width);
    GroupByHost(first_hosts, width);
  }
  AddGrouping({{cards.front()}});
}

// Shares follow the cards' memory, so that all are left with a like share of their experts.
void OffloadPacker::AddGrouping(const std::vector<std::vector<int>>& groups) {
  for (const Grouping& known : groupings_) {
    if (std::ranges::equal(known, groups, {}, &StageSplit::devices)) return;
  }
  Grouping& grouping = groupings_.emplace_back();
  for (const std::vector<int>& group : groups) {
    const Share all = granularity_.all(static_cast<int>(group.size()));
    std::vector<double> costs;
    for (const int card : group) {
      const int64_t room = bytes_.usable_bytes(card) - ContextBytes(cluster_.devices[card]);
      costs.push_back(1 / static_cast<double>(room));
    }
    const auto spread = [&](int units) {
      return Spread(units, costs, std::vector(group.size(), units));
    };
    const std::vector<int> heads = spread(all.head_units), columns = spread(all.column_units);
    StageSplit& stage = grouping.emplace_back(StageSplit{group});
    for (size_t rank = 0; rank < group.size(); ++rank) {
      stage.shares.push_back({heads[rank], columns[rank]});
    }
  }
}

void OffloadPacker::GroupAsForced(const std::vector<int>& cards, const std::vector<int>& widths) {
  if (std::reduce(widths.begin(), widths.end()) > std::ssize(cards)) return;
  std::vector<std::vector<int>> groups;
  for (auto next = cards.begin(); const int width : widths) {
    groups.emplace_back(next, next + width);
    next += width;
  }
  AddGrouping(groups);
}

void OffloadPacker::GroupByHost(const std::vector<int>& cards, int width) {
  std::vector<std::vector<int>> groups;
  for (const int card : cards) {
    if (groups.empty() || std::ssize(groups.back()) == width ||
        cluster_.devices[groups.back().front()].host != cluster_.devices[card].host) {
      groups.emplace_back();
    }
    groups.back().push_back(card);
  }
  AddGrouping(groups);
}

void OffloadPacker::UseLimits(const Limits& limits) {
  if (std::exchange(limits_, limits) != limits) known_ram_.clear();
}

const std::map<int, int64_t>* OffloadPacker::RamOf(size_t grouping, size_t stage, Range layers) {
  const auto [entry, is_new] = known_ram_.try_emplace({grouping, stage, layers.begin, layers.end});
  if (is_new) {
    StageSplit filled = groupings_[grouping][stage];
    filled.layers = layers;
    if (!bytes_.Fill(filled, limits_)) return nullptr;
    const std::vector<int64_t> bytes = HostBytes({filled}, limits_);
    entry->second.emplace();
    for (const int card : filled.devices) {
      const int host = cluster_.devices[card].host;
      (*entry->second)[host] = bytes[host];
    }
  }
  return entry->second ? &*entry->second : nullptr;
}

std::optional<Split> OffloadPacker::Pack(size_t grouping, const std::vector<double>& shares) {
  const Grouping& stages = groupings_[grouping];
  // A card earns RAM in proportion to its own memory. What a stage leaves passes to the next.
  const size_t hosts = cluster_.hosts.size();
  std::vector<int64_t> card_bytes(hosts), card_bytes_so_far(hosts), used(hosts);
  const auto count_cards = [&](const StageSplit& stage, std::vector<int64_t>& bytes) {
    for (const int card : stage.devices) {
      bytes[cluster_.devices[card].host] += bytes_.usable_bytes(card);
    }
  };
  for (const StageSplit& stage : stages) count_cards(stage, card_bytes);

  Split split;
  int begin = 0;
  for (size_t stage = 0; stage < stages.size() && begin < layers_; ++stage) {
    count_cards(stages[stage], card_bytes_so_far);
    const auto fits = [&](int end) {
      const std::map<int, int64_t>* ram = RamOf(grouping, stage, {begin, end});
      return ram != nullptr && std::ranges::all_of(*ram, [&](const auto& taken) {
               const auto [host, bytes] = taken;
               const double earned = 1.0 * card_bytes_so_far[host] / card_bytes[host];
               return used[host] + bytes <= shares[host] * earned * bytes_.budget_bytes(host);
             });
    };
    const auto later_stages = static_cast<int>(stages.size() - 1 - stage);
    int end = layers_;
    if ((is_forced_ && later_stages > 0) || !fits(end)) {
      const int latest = granularity_.latest_cut() - (is_forced_ ? later_stages - 1 : 0);
      end = later_stages == 0 ? begin : Largest(begin, latest, fits);
    }
    if (end == begin && is_forced_) return std::nullopt;
    if (end == begin) continue;
    for (const auto& [host, bytes] : *RamOf(grouping, stage, {begin, end})) used[host] += bytes;
    split.push_back(stages[stage]);
    split.back().layers = {std::exchange(begin, end), end};
  }
  return begin == layers_ ? std::optional(std::move(split)) : std::nullopt;
}

std::optional<Split> OffloadPacker::AnyFit(const Limits& limits) {
  UseLimits(limits);
  for (size_t grouping = 0; grouping < groupings_.size(); ++grouping) {
    const std::optional<Split> split = Pack(grouping, std::vector(cluster_.hosts.size(), 1.0));
    if (split) return Refill(*split, limits);
  }
  return std::nullopt;
}

// Hosts lend like shares of their RAM, or else those whose RAM is fastest lend first.
std::vector<Split> OffloadPacker::Candidates(const Limits& limits) {
  if (groupings_.empty()) return {};
  UseLimits(limits);
  std::vector<std::vector<int>> policies = {std::vector(cluster_.hosts.size(), 0)};
  if (std::vector<int> classes = RamClasses(cluster_); classes != policies.front()) {
    policies.push_back(std::move(classes));
  }
  std::vector<Split> candidates;
  for (size_t grouping = 0; grouping < groupings_.size(); ++grouping) {
    for (const std::vector<int>& classes : policies) {
      const auto pack = [&](int level) {
        std::vector<double> shares;
        for (const int of_host : classes) {
          shares.push_back(std::clamp(1.0 * level / kRamLevels - of_host, 0.0, 1.0));
        }
        return Pack(grouping, shares);
      };
      const int top = kRamLevels * (std::ranges::max(classes) + 1);
      if (!pack(top)) continue;
      const int saved = Largest(0, top, [&](int less) { return pack(top - less).has_value(); });
      candidates.push_back(*Refill(*pack(top - saved), limits));
    }
  }
  return candidates;
}

std::optional<Split> OffloadPacker::Refill(Split split, const Limits& limits) {
  for (StageSplit& stage : split) {
    if (!bytes_.Fill(stage, limits)) return std::nullopt;
  }
  for (int host = 0; const int64_t bytes : HostBytes(split, limits)) {
    if (bytes > bytes_.budget_bytes(host++)) return std::nullopt;
  }
  return split;
}

std::vector<int64_t> OffloadPacker::HostBytes(const Split& split, const Limits& limits) {
  std::vector<int64_t> bytes(cluster_.hosts.size());
  for (const StageSplit& stage : split) bytes_.AddHostBytes(stage, limits, bytes);
  return bytes;
}

}  // namespace plimsoll
