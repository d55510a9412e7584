#ifndef PLIMSOLL_CLI_COMMANDS_ALL_QUANTS_H_
#define PLIMSOLL_CLI_COMMANDS_ALL_QUANTS_H_

#include "absl/status/status.h"
#include "cli/flags/flags.h"
#include "planner/core/options.h"
#include "planner/hardware/cluster.h"

namespace plimsoll {

// `plimsoll plan --all-quants`: plans each model of a hub repository from its headers, and prints a
// table or JSON. DoesNotFit if none fits.
absl::Status PlanAllQuants(const Flags& flags, const Cluster& cluster, const PlanOptions& options);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_COMMANDS_ALL_QUANTS_H_
