#ifndef PLIMSOLL_COORDINATOR_SERVICES_CLUSTER_SERVICE_H_
#define PLIMSOLL_COORDINATOR_SERVICES_CLUSTER_SERVICE_H_

#include <memory>

#include "coordinator/net/secret.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace plimsoll {

class Coordinator;

// plimsoll.v1.Cluster. Both arguments must outlive it.
std::unique_ptr<grpc::Service> NewClusterService(Coordinator& coordinator, const Secret& api_key);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SERVICES_CLUSTER_SERVICE_H_
