// Plans from arguments written as on the command line, so that a test can append an advice's flags.
#ifndef PLIMSOLL_TESTS_PLANNER_COMMAND_H_
#define PLIMSOLL_TESTS_PLANNER_COMMAND_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "planner/core/options.h"
#include "planner/hardware/cluster.h"

namespace plimsoll {

// Each flag but --spill is followed by its value. --gpu adds to `cluster`, and --cluster replaces
// it.
absl::Status ApplyFlags(const std::vector<std::string>& flags, ModelSpec& model, Cluster& cluster,
                        PlanOptions& options);

}  // namespace plimsoll

#endif  // PLIMSOLL_TESTS_PLANNER_COMMAND_H_
