// Serves requests with the real Scheduler, under a simulated clock that the cost model advances.
#ifndef PLIMSOLL_COORDINATOR_FORECAST_TRAFFIC_SIMULATION_H_
#define PLIMSOLL_COORDINATOR_FORECAST_TRAFFIC_SIMULATION_H_

#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/forecast/step_prices.h"
#include "coordinator/forecast/traffic.h"
#include "planner/replicas.h"

namespace plimsoll {

// No two prompts share a prefix, and no token is guessed. Of many replicas, a few stand for all.
class TrafficSimulation {
 public:
  // The set fits, with a context that holds a request. Keeps references to it and to the model.
  TrafficSimulation(const ModelSpec& model, const ReplicaSet& set, const Traffic& traffic);

  // The part of the set's throughput that the simulated replicas have.
  double share() const { return share_; }
  // Enough to fill them several times over, unless Traffic::requests says how many.
  int requests() const { return requests_; }
  // How many of those they serve together.
  int at_once() const { return at_once_; }

  // As RateSearch::Serve. Each request goes to the replica that has the fewest.
  absl::StatusOr<std::vector<RequestTimes>> Serve(const std::vector<double>& arrivals);

 private:
  const Traffic traffic_;
  std::vector<const Plan*> plans_;
  std::vector<StepPrices> prices_;  // [plans_.size()]
  double share_ = 1;
  int requests_ = 0;
  int at_once_ = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_FORECAST_TRAFFIC_SIMULATION_H_
