#ifndef PLIMSOLL_COORDINATOR_REPLICA_PLAN_PROTO_H_
#define PLIMSOLL_COORDINATOR_REPLICA_PLAN_PROTO_H_

#include "model/spec.h"
#include "planner/hardware/cluster.h"
#include "planner/plan.h"

namespace plimsoll {
namespace v1 {
class Plan;
}  // namespace v1

// Fills an empty message of proto/plimsoll/v1/plan.proto.
void ToProto(const Plan& plan, const ModelSpec& model, const Cluster& cluster, v1::Plan* out);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_REPLICA_PLAN_PROTO_H_
