#ifndef PLIMSOLL_PLANNER_ADVICE_H_
#define PLIMSOLL_PLANNER_ADVICE_H_

#include "planner/cost/shard_bytes_table.h"
#include "planner/hardware/catalogue.h"
#include "planner/hardware/cluster.h"
#include "planner/plan.h"

namespace plimsoll {

// Another of the cluster's largest card, or the catalogue's nearest to it in memory and age.
Card CardToAdd(const Cluster& cluster);

// Fills the advice and hints of a plan that does not fit, by searching again with each change.
void Advise(ShardBytesTable& bytes_table, const Cluster& cluster, Plan& plan);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_ADVICE_H_
