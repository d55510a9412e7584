// Plans a model on many parts of a cluster, with one search for all the parts that are alike.
#ifndef PLIMSOLL_PLANNER_REPLICAS_PART_PLANNER_H_
#define PLIMSOLL_PLANNER_REPLICAS_PART_PLANNER_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "planner/cost/shard_bytes_table.h"
#include "planner/replicas.h"
#include "planner/replicas/division.h"

namespace plimsoll {

// A larger cluster is not searched in full, where that can be avoided.
inline constexpr int kMostSearchedDevices = 64;

// Parts with the same devices and links, and about as much free memory.
struct AlikeParts {
  // The devices of each, in an order in which they correspond.
  std::vector<std::vector<int>> members;
  Cluster least;    // In that order, each with the least memory that any member has there.
  std::string key;  // Equal only if `least` is, but for names and noise in the measured rates.
  bool fits = false;
};

// Keeps references to the model and the cluster, whose inputs have been checked.
class PartPlanner {
 public:
  PartPlanner(const ModelSpec& model, const Cluster& cluster, PlanOptions options);

  // Every part is in one of these, which says whether it has room for `context`.
  std::vector<AlikeParts> Sort(const Division& division, int context);
  // The plan for `least`, which must fit. It lasts as long as the planner.
  absl::StatusOr<const Plan*> PlanOf(const AlikeParts& parts);
  absl::Status AddReplicas(const AlikeParts& parts, std::vector<PlannedReplica>& replicas);

  // With a search of its own, so it need not fit.
  absl::StatusOr<PlannedReplica> PlanAlone(ClusterPart part);
  // Of a large cluster under the latency objective, the fastest devices, as many as `replicas` can
  // put to use. Otherwise absent.
  std::optional<ClusterPart> Shortlist(const Cluster& part, int replicas = 1);
  bool Fits(const Cluster& part, int context);
  int LongestContext(const Cluster& part);

 private:
  AlikeParts Alone(const ClusterPart& part) const;
  void NoteFit(AlikeParts& parts, int context);
  bool HasEnoughDevices(const Cluster& part) const;

  const ModelSpec& model_;
  const Cluster& cluster_;
  const PlanOptions options_;
  ShardBytesTable bytes_table_;
  std::map<std::pair<std::string, int>, bool> fits_;  // By key and context.
  std::map<std::string, Plan> plans_;                 // By key.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_REPLICAS_PART_PLANNER_H_
