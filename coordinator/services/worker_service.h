#ifndef PLIMSOLL_COORDINATOR_SERVICES_WORKER_SERVICE_H_
#define PLIMSOLL_COORDINATOR_SERVICES_WORKER_SERVICE_H_

#include <memory>

#include "coordinator/net/secret.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace plimsoll {

class Coordinator;
class ClusterDiagnostics;

// plimsoll.v1.Coordination. The arguments must outlive it.
std::unique_ptr<grpc::Service> NewWorkerService(Coordinator& coordinator,
                                                ClusterDiagnostics& diagnostics,
                                                const WorkerGate& gate);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SERVICES_WORKER_SERVICE_H_
