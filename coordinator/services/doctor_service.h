#ifndef PLIMSOLL_COORDINATOR_SERVICES_DOCTOR_SERVICE_H_
#define PLIMSOLL_COORDINATOR_SERVICES_DOCTOR_SERVICE_H_

#include <memory>

#include "coordinator/net/secret.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace plimsoll {

class ClusterDiagnostics;

// plimsoll.v1.Doctor. The arguments must outlive it.
std::unique_ptr<grpc::Service> NewDoctorService(ClusterDiagnostics& diagnostics,
                                                const WorkerGate& gate, const Secret& api_key);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SERVICES_DOCTOR_SERVICE_H_
