// The questions that a plan and its advice ask of one model, cluster and set of options.
#ifndef PLIMSOLL_PLANNER_SEARCH_SEARCH_H_
#define PLIMSOLL_PLANNER_SEARCH_SEARCH_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "planner/core/options.h"
#include "planner/cost/shard_bytes_table.h"
#include "planner/cost/speed.h"
#include "planner/cost/split.h"
#include "planner/hardware/cluster.h"
#include "planner/search/device_order.h"
#include "planner/search/offload_packer.h"

namespace plimsoll {

// How fast a split is, for comparing it with another under the same objective.
struct Speed {
  double objective = 0;  // Requests, or tokens of all streams, a second.
  double headline = 0;   // The tokens a second that a user reads in the report for that objective.

  bool IsAtLeast(double part, const Speed& other) const {
    return objective >= part * other.objective && headline >= part * other.headline;
  }
};

struct Solution {
  Limits limits;
  Split split;
  Speed speed;
};

// The longest context whose pages can be counted at this concurrency.
int ContextLimit(int concurrency);

// How many streams the throughput objective is for. Steps that spare memory has enlarged do not
// change it, so that plans stay comparable.
int BatchStreams(const Limits& limits, const PlanOptions& options);

// Keeps references to `bytes_table` and `cluster`. Ignores options.context.
class Search {
 public:
  Search(ShardBytesTable& bytes_table, const Cluster& cluster, PlanOptions options);

  const ModelSpec& model() const { return bytes_table_.model(); }
  const Cluster& cluster() const { return cluster_; }
  const PlanOptions& options() const { return options_; }

  bool Fits(int context);
  // 0 if none fits.
  int LongestContext();
  // The same, among the splits that offload.
  int LongestOffloadedContext();
  // The context must fit.
  Solution Fastest(int context);
  // With these limits, and leaving `spare_bytes` on each device. Absent if nothing fits so. These
  // two do not offload.
  std::optional<Solution> Fastest(const Limits& limits, int64_t spare_bytes);
  bool Fits(const Limits& limits, int64_t spare_bytes);
  // Whether this split fits so with the shares that it has.
  bool Holds(const Split& split, const Limits& limits, int64_t spare_bytes);
  // For a context that does not fit: the split that overfills its devices least. Absent when the
  // forced widths cannot be formed from these devices.
  std::optional<Solution> Nearest(int context);
  // The longest context that this split holds with the same shares, and so at the same speed.
  int LongestContext(const Solution& solution);
  // Those of the objective.
  std::vector<Workload> Workloads(const Limits& limits) const;

 private:
  Limits SmallestLimits(int context) const;
  std::optional<Split> AnyFit(const Limits& limits, int64_t extra_bytes);
  std::optional<Solution> FastestOffloaded(const std::vector<Limits>& choices, bool must_fit);
  Solution Solve(const Limits& limits, int64_t extra_bytes, const Split& fitting,
                 const std::vector<DeviceOrder>& orders);

  ShardBytesTable& bytes_table_;
  const Cluster& cluster_;
  PlanOptions options_;
  std::vector<DeviceOrder> orders_;
  OffloadPacker packer_;
  std::optional<int> longest_offloaded_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_SEARCH_SEARCH_H_
