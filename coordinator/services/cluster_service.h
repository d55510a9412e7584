#ifndef PLIMSOLL_COORDINATOR_SERVICES_CLUSTER_SERVICE_H_
#define PLIMSOLL_COORDINATOR_SERVICES_CLUSTER_SERVICE_H_

#include <cstdint>

#include "coordinator/net/rpc/rpc_server.h"

namespace plimsoll {

class Coordinator;
class ModelRegistry;

// plimsoll.v1.Cluster, whose plans leave `coordinator_bytes` for this process. The references must
// outlive the server that has it.
RpcService ClusterService(Coordinator& coordinator, ModelRegistry& models,
                          int64_t coordinator_bytes);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SERVICES_CLUSTER_SERVICE_H_
