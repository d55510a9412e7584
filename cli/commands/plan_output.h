#ifndef PLIMSOLL_CLI_COMMANDS_PLAN_OUTPUT_H_
#define PLIMSOLL_CLI_COMMANDS_PLAN_OUTPUT_H_

#include <optional>

#include "absl/status/status.h"
#include "cli/flags/flags.h"
#include "coordinator/forecast/traffic.h"
#include "model/model.h"
#include "planner/core/options.h"
#include "planner/hardware/cluster.h"

namespace plimsoll {

// Plans the model, for the traffic if there is any, and writes the result as the flags ask.
// DoesNotFit if it does not fit, or falls short of the traffic.
absl::Status PlanAndPrint(const Model& model, const Cluster& cluster, const PlanOptions& options,
                          const std::optional<Traffic>& traffic, Flags flags);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_COMMANDS_PLAN_OUTPUT_H_
