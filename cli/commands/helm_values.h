#ifndef PLIMSOLL_CLI_COMMANDS_HELM_VALUES_H_
#define PLIMSOLL_CLI_COMMANDS_HELM_VALUES_H_

#include "absl/status/status.h"
#include "cli/flags/flags.h"
#include "model/model.h"
#include "planner/replicas.h"

namespace plimsoll {

// Prints values for deploy/helm/plimsoll: a pool for each kind of host that the plan uses, and its
// flags as they were given. The set fits.
absl::Status PrintHelmValues(const ReplicaSet& set, const Model& model, const Cluster& cluster,
                             const Flags& flags);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_COMMANDS_HELM_VALUES_H_
