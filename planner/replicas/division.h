// Ways to deal a cluster's devices into parts. They go by memory and by hosts, and know no model.
#ifndef PLIMSOLL_PLANNER_REPLICAS_DIVISION_H_
#define PLIMSOLL_PLANNER_REPLICAS_DIVISION_H_

#include <cstdint>
#include <vector>

#include "planner/core/options.h"
#include "planner/hardware/cluster.h"

namespace plimsoll {

using ClusterPart = std::vector<int>;  // Ascending indices into Cluster::devices.
using Division = std::vector<ClusterPart>;

// Where there are GPUs, only those are dealt, and a CPU joins a part that has a card on its host.
// Keeps a reference to the cluster.
class Divider {
 public:
  // It deals only the devices in `among`, unless that is empty.
  Divider(const Cluster& cluster, const PlanOptions& options, const ClusterPart& among = {});

  // Parts of about `bytes` or more. A host that has as much is divided by itself, and the smaller
  // ones are joined whole. Empty if the cluster has less.
  Division BySize(int64_t bytes) const;
  // Each has exactly `count` parts, and those that cut fewest hosts come first. Empty if there are
  // too few devices.
  std::vector<Division> ByCount(int count) const;

  // `count` devices of the hosts with the fastest cards, and as many of those with the most
  // bandwidth in all. Devices with under `least_bytes` are passed over.
  ClusterPart Fastest(int count, int64_t least_bytes) const;

 private:
  // What stays together when it is dealt: a device, or a host's devices.
  struct Lot {
    ClusterPart devices;
    int64_t bytes = 0;
  };
  // Lots that are dealt among themselves.
  struct Pile {
    std::vector<Lot> lots;
    int64_t bytes = 0;
    int parts = 0;
  };

  static Division Deal(const std::vector<Lot>& lots, int count);
  std::vector<Lot> LotsOf(const ClusterPart& devices) const;
  std::vector<Pile> PilesOf(int64_t part_bytes) const;
  Division DealPiles(const std::vector<Pile>& piles) const;
  Division DealHostByHost(int count) const;
  Division WithTheRest(Division division) const;

  const Cluster& cluster_;
  std::vector<int64_t> usable_bytes_;  // [devices]
  std::vector<Lot> hosts_;             // Of the devices that are dealt. The fastest come first.
  ClusterPart rest_;                   // The other devices that a plan may use.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_REPLICAS_DIVISION_H_
