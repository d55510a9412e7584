// Plans a model for a load: chooses its replicas, predicts the latencies, and counts the cards that
// are lacking.
#ifndef PLIMSOLL_COORDINATOR_FORECAST_TRAFFIC_PLAN_H_
#define PLIMSOLL_COORDINATOR_FORECAST_TRAFFIC_PLAN_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/forecast/traffic.h"
#include "planner/replicas.h"

namespace plimsoll {

struct TrafficOptions {
  // Whether the user left them to be chosen, so that PlanOptions' own are ignored.
  bool chooses_objective = true;
  bool chooses_replicas = true;
  bool wants_curve = false;  // More trials, from idle to capacity.
  // A number of replicas in place of `auto`, which on other memory may come to another.
  bool wants_count = false;
};

struct TrafficPlan {
  ReplicaSet set;
  // What was chosen, as flags' names and values. With these, PlanReplicas gives `set`.
  std::vector<std::pair<std::string, std::string>> chosen_flags;
  std::optional<TrafficResult> result;  // Absent if the set does not fit.
  // When it falls short:
  std::vector<Advice> advice;
  std::vector<std::string> hints;

  bool meets() const { return result && result->asked.meets(); }
};

// Pure and deterministic. The errors are PlanReplicas', and InvalidArgument for a context that does
// not hold a request.
absl::StatusOr<TrafficPlan> PlanForTraffic(const ModelSpec& model, const Cluster& cluster,
                                           const PlanOptions& options, const Traffic& traffic,
                                           const TrafficOptions& choices);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_FORECAST_TRAFFIC_PLAN_H_
