// Divides a cluster's devices among copies of one model, and plans each copy.
#ifndef PLIMSOLL_PLANNER_REPLICAS_H_
#define PLIMSOLL_PLANNER_REPLICAS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/spec.h"
#include "planner/core/options.h"
#include "planner/hardware/cluster.h"
#include "planner/plan.h"

namespace plimsoll {

struct PlannedReplica {
  // Its part of the cluster, as ascending indices into Cluster::devices. No two parts overlap. Its
  // plan may leave some of these out.
  std::vector<int> devices;
  Cluster cluster;  // PartOfCluster for those: its device i is devices[i].
  Plan plan;        // For that cluster.
};

struct ReplicaSet {
  // If they do not all fit, it holds only the one that is furthest from fitting, whose problem and
  // advice are then those of the whole set.
  std::vector<PlannedReplica> replicas;
  std::string reason;  // Why there are so many, for people. Empty if one was asked for.

  bool fits() const { return replicas.front().plan.fits; }
  // The longest that every replica serves.
  int context() const;
};

// As many replicas as `options.replicas`, or as docs/planning.md says of `auto`. Every other option
// holds for each of them. One replica on up to 64 devices has all of them for its part, and exactly
// MakePlan's plan. Pure and deterministic. The errors are MakePlan's, and InvalidArgument for more
// replicas than there are devices.
absl::StatusOr<ReplicaSet> PlanReplicas(const ModelSpec& model, const Cluster& cluster,
                                        const PlanOptions& options);

// Those devices and their hosts. Where others of a host's devices are left out, its RAM is cut to
// this part's share, so that plans for different parts never count on the same memory.
Cluster PartOfCluster(const Cluster& cluster, const std::vector<int>& devices,
                      const PlanOptions& options);

// [cluster.hosts] The RAM that the workers of all replicas need.
std::vector<int64_t> HostMemoryBytes(const ReplicaSet& set, const Cluster& cluster);

// The devices that are in no replica's part, as indices into Cluster::devices.
std::vector<int> DevicesOutside(const ReplicaSet& set, const Cluster& cluster);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_REPLICAS_H_
