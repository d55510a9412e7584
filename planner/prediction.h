#ifndef PLIMSOLL_PLANNER_PREDICTION_H_
#define PLIMSOLL_PLANNER_PREDICTION_H_

#include "model/spec.h"
#include "planner/core/options.h"
#include "planner/cost/speed.h"
#include "planner/cost/split.h"
#include "planner/hardware/cluster.h"
#include "planner/plan.h"

namespace plimsoll {

// In tokens, and cut to the plan's context. The defaults are the report's.
struct Lengths {
  int prompt = 2048;
  int decode_context = kShortDecodeContext;
  int cached = 0;  // Before the prompt.
};

// The speeds that a report shows for an assigned split, and what limits them.
Prediction Predict(const ModelSpec& model, const Cluster& cluster, const PlanOptions& options,
                   const Limits& limits, const Split& split, Lengths lengths = {});

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_PREDICTION_H_
