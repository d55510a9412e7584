#ifndef PLIMSOLL_COORDINATOR_REPLICA_REPLICAS_PROTO_H_
#define PLIMSOLL_COORDINATOR_REPLICA_REPLICAS_PROTO_H_

#include "coordinator/replica/plan_proto.h"
#include "planner/replicas.h"

namespace plimsoll {

// Fills an empty message with the first replica's plan, and with all of them if there are several.
void ToProto(const ReplicaSet& set, const ModelSpec& model, const Cluster& cluster, v1::Plan* out);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_REPLICA_REPLICAS_PROTO_H_
