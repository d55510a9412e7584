#ifndef PLIMSOLL_COORDINATOR_FORECAST_STEP_PRICES_H_
#define PLIMSOLL_COORDINATOR_FORECAST_STEP_PRICES_H_

#include <map>
#include <tuple>
#include <vector>

#include "coordinator/scheduling/scheduler.h"
#include "planner/replicas.h"

namespace plimsoll {

// How long a replica's stages take over the scheduler's steps, by the planner's SpeedModel. Keeps
// references to the model and the replica.
class StepPrices {
 public:
  StepPrices(const ModelSpec& model, const PlannedReplica& replica);

  // [stages]
  std::vector<double> StageSeconds(const std::vector<ScheduledRun>& runs);

 private:
  // Runs of one kind.
  struct Runs {
    int count = 0;
    int tokens = 0;
    double attended = 0;  // The sum of each token's context.
  };

  void AddAttention(const Runs& runs, std::vector<double>& seconds);
  const std::vector<double>& PassSeconds(int tokens, int sequences, int context);

  const ModelSpec& model_;
  const PlannedReplica& replica_;
  const Split split_;
  std::map<std::tuple<int, int, int>, std::vector<double>> known_;  // By PassSeconds' arguments.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_FORECAST_STEP_PRICES_H_
