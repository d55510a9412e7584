#ifndef PLIMSOLL_COORDINATOR_WORKER_SERVICE_H_
#define PLIMSOLL_COORDINATOR_WORKER_SERVICE_H_

#include <memory>

#include "coordinator/secret.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace plimsoll {

class Coordinator;
class Examiner;

// plimsoll.v1.Coordination. The arguments must outlive it.
std::unique_ptr<grpc::Service> NewWorkerService(Coordinator& coordinator, Examiner& examiner,
                                                const WorkerGate& gate);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_WORKER_SERVICE_H_
