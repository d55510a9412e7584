// What `--replicas auto` chooses.
#ifndef PLIMSOLL_PLANNER_REPLICAS_AUTO_REPLICAS_H_
#define PLIMSOLL_PLANNER_REPLICAS_AUTO_REPLICAS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "planner/replicas/part_planner.h"

namespace plimsoll {

// The context that a replica should have room for: what was asked or promised, and otherwise one
// that serves nearly every conversation.
int ReplicaContext(const ModelSpec& model, const PlanOptions& options);

// How many streams of that length all of the pools hold at once; at least 1.
int StreamsHeld(const Limits& limits, int tokens);

// The tokens a second of as many streams as the plan's pools hold, up to a batch.
double ReplicaThroughput(const ModelSpec& model, const Cluster& cluster, const Plan& plan);

// Some of `sorted`, evenly spaced, by which a division of very many kinds of part is judged.
std::vector<const AlikeParts*> SampleOfParts(const std::vector<AlikeParts>& sorted);

// The parts that should each have a replica. With fewer than two, one replica is best. Under the
// latency objective, `single` is that one's plan; otherwise it is null.
absl::StatusOr<std::vector<AlikeParts>> ChooseParts(const ModelSpec& model, const Cluster& cluster,
                                                    const PlanOptions& options, const Plan* single,
                                                    PartPlanner& planner);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_REPLICAS_AUTO_REPLICAS_H_
