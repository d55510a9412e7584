#include "planner/replicas/division.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <set>
#include <utility>

#include "planner/core/binary_search.h"
#include "planner/cost/host_ram.h"
#include "planner/cost/runtime_bytes.h"
#include "planner/hardware/spill.h"

namespace plimsoll {
namespace {

// Neighbours are alike, and may be bridged, so they are parted only if the smallest part gains this
// much memory.
constexpr double kWorthPartingNeighbours = 1.1;

}  // namespace

Divider::Divider(const Cluster& cluster, const PlanOptions& options, const ClusterPart& among)
    : cluster_(cluster) {
  for (const Device& device : cluster.devices) {
    usable_bytes_.push_back(std::max<int64_t>(
        1, device.free_bytes - KeptBytes(cluster, device, options) - ContextBytes(device)));
  }
  const bool has_gpu = std::ranges::count(cluster.devices, DeviceKind::kCuda, &Device::kind) > 0;
  hosts_.resize(cluster.hosts.size());
  for (const int index : among.empty() ? DevicesInPlay(cluster, options) : among) {
    const Device& device = cluster.devices[index];
    if (has_gpu && device.kind == DeviceKind::kCpu) {
      rest_.push_back(index);
      continue;
    }
    hosts_[device.host].devices.push_back(index);
    hosts_[device.host].bytes += usable_bytes_[index];
  }
  std::erase_if(hosts_, [](const Lot& host) { return host.devices.empty(); });
  const auto slowness = [&](int index) {
    return -cluster.devices[index].bandwidth_bytes_per_second;
  };
  for (Lot& host : hosts_) std::ranges::stable_sort(host.devices, {}, slowness);
  std::ranges::stable_sort(hosts_, {}, [&](const Lot& host) { return slowness(host.devices[0]); });
}

// There are at least `count` lots.
Division Divider::Deal(const std::vector<Lot>& lots, int count) {
  const auto add = [](const Lot& lot, Lot& part) {
    part.devices.insert(part.devices.end(), lot.devices.begin(), lot.devices.end());
    part.bytes += lot.bytes;
  };
  double all_bytes = 0;
  for (const Lot& lot : lots) all_bytes += static_cast<double>(lot.bytes);
  std::vector<Lot> runs(count);
  double before = 0;
  for (const Lot& lot : lots) {
    const double middle = before + static_cast<double>(lot.bytes) / 2;
    add(lot, runs[std::min(count - 1, static_cast<int>(middle * count / all_bytes))]);
    before += static_cast<double>(lot.bytes);
  }

  std::vector<Lot> largest_first = lots;
  std::ranges::stable_sort(largest_first, std::greater(), &Lot::bytes);
  std::vector<Lot> mixed(count);
  for (const Lot& lot : largest_first) add(lot, *std::ranges::min_element(mixed, {}, &Lot::bytes));

  const auto least = [](const std::vector<Lot>& parts) {
    return static_cast<double>(std::ranges::min_element(parts, {}, &Lot::bytes)->bytes);
  };
  Division division;
  for (Lot& part : least(mixed) > kWorthPartingNeighbours * least(runs) ? mixed : runs) {
    division.push_back(std::move(part.devices));
  }
  return division;
}

std::vector<Divider::Lot> Divider::LotsOf(const ClusterPart& devices) const {
  std::vector<Lot> lots;
  lots.reserve(devices.size());
  for (const int index : devices) lots.push_back({{index}, usable_bytes_[index]});
  return lots;
}

std::vector<Divider::Pile> Divider::PilesOf(int64_t part_bytes) const {
  std::vector<Pile> piles;
  Pile small_hosts;
  for (const Lot& host : hosts_) {
    if (host.bytes >= part_bytes) {
      piles.push_back({LotsOf(host.devices), host.bytes});
    } else {
      small_hosts.lots.push_back(host);
      small_hosts.bytes += host.bytes;
    }
  }
  piles.push_back(std::move(small_hosts));
  for (Pile& pile : piles) {
    pile.parts =
        static_cast<int>(std::min<int64_t>(pile.bytes / part_bytes, std::ssize(pile.lots)));
  }
  return piles;
}

Division Divider::DealPiles(const std::vector<Pile>& piles) const {
  Division division;
  for (const Pile& pile : piles) {
    if (pile.parts == 0) continue;
    std::ranges::move(Deal(pile.lots, pile.parts), std::back_inserter(division));
  }
  return WithTheRest(std::move(division));
}

// A host's CPUs go to its parts in turn.
Division Divider::WithTheRest(Division division) const {
  std::vector<std::vector<int>> parts_on(cluster_.hosts.size());
  std::vector<bool> is_dealt(cluster_.devices.size());
  for (int part = 0; part < std::ssize(division); ++part) {
    for (const int index : division[part]) {
      is_dealt[index] = true;
      std::vector<int>& parts = parts_on[cluster_.devices[index].host];
      if (parts.empty() || parts.back() != part) parts.push_back(part);
    }
  }
  std::vector<size_t> turns(cluster_.hosts.size());
  for (const int index : rest_) {
    const int host = cluster_.devices[index].host;
    if (is_dealt[index] || parts_on[host].empty()) continue;
    division[parts_on[host][turns[host]++ % parts_on[host].size()]].push_back(index);
  }
  for (ClusterPart& part : division) std::ranges::sort(part);
  std::ranges::sort(division);
  return division;
}

Division Divider::BySize(int64_t bytes) const { return DealPiles(PilesOf(bytes)); }

// The largest size that gives enough parts. Hosts that are alike all gain a part at the same size,
// so there may then be too many, and the smallest are joined or left out.
Division Divider::DealHostByHost(int count) const {
  const auto parts_of = [](const std::vector<Pile>& piles) {
    int parts = 0;
    for (const Pile& pile : piles) parts += pile.parts;
    return parts;
  };
  int64_t all_bytes = 0;
  for (const Lot& host : hosts_) all_bytes += host.bytes;
  std::vector<Pile> piles = PilesOf(Largest<int64_t>(
      1, all_bytes / count, [&](int64_t bytes) { return parts_of(PilesOf(bytes)) >= count; }));
  for (int surplus = parts_of(piles) - count; surplus > 0; --surplus) {
    --std::ranges::min_element(piles.rbegin(), piles.rend(), {}, [&](const Pile& pile) {
        return pile.parts == 0 ? all_bytes + 1 : pile.bytes / pile.parts;
      })->parts;
  }
  return DealPiles(piles);
}

std::vector<Division> Divider::ByCount(int count) const {
  std::vector<Division> divisions;
  const auto offer = [&](Division division) {
    if (std::ranges::count(divisions, division) == 0) divisions.push_back(std::move(division));
  };
  ClusterPart devices;
  for (const Lot& host : hosts_)
    devices.insert(devices.end(), host.devices.begin(), host.devices.end());
  if (count <= std::ssize(devices)) {
    offer(DealHostByHost(count));
    if (count <= std::ssize(hosts_)) offer(WithTheRest(Deal(hosts_, count)));
    offer(WithTheRest(Deal(LotsOf(devices), count)));
  } else {
    std::ranges::copy_if(rest_, std::back_inserter(devices),
                         [&](int index) { return !cluster_.devices[index].spill_only; });
  }
  if (count <= std::ssize(devices)) {
    // Equal numbers of devices, which forced stages need.
    std::vector<Lot> lots = LotsOf(devices);
    for (Lot& lot : lots) lot.bytes = 1;
    offer(WithTheRest(Deal(lots, count)));
  }
  return divisions;
}

ClusterPart Divider::Fastest(int count, int64_t least_bytes) const {
  struct Ranked {
    ClusterPart devices;
    double best = 0;
    double sum = 0;
    int64_t bytes = 0;
  };
  std::vector<Ranked> hosts;
  for (const Lot& host : hosts_) {
    Ranked& ranked = hosts.emplace_back();
    for (const int index : host.devices) {
      if (usable_bytes_[index] < least_bytes) continue;
      const double bandwidth = cluster_.devices[index].bandwidth_bytes_per_second;
      ranked.devices.push_back(index);
      ranked.best = std::max(ranked.best, bandwidth);
      ranked.sum += bandwidth;
      ranked.bytes += usable_bytes_[index];
    }
  }
  std::set<int> chosen;
  for (const auto speed : {&Ranked::best, &Ranked::sum}) {
    std::ranges::stable_sort(hosts, std::greater(), [&](const Ranked& host) {
      return std::pair(host.*speed, host.bytes);
    });
    int taken = 0;
    for (const Ranked& host : hosts) {
      for (const int index : host.devices) {
        if (taken++ < count) chosen.insert(index);
      }
    }
  }
  return {chosen.begin(), chosen.end()};
}

}  // namespace plimsoll
