#ifndef PLIMSOLL_COORDINATOR_SERVICES_DOCTOR_SERVICE_H_
#define PLIMSOLL_COORDINATOR_SERVICES_DOCTOR_SERVICE_H_

#include "coordinator/net/rpc/rpc_server.h"
#include "coordinator/net/secret.h"

namespace plimsoll {

class ClusterDiagnostics;

// plimsoll.v1.Doctor. The arguments must outlive the server that has it.
RpcService DoctorService(ClusterDiagnostics& diagnostics, const WorkerGate& gate);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SERVICES_DOCTOR_SERVICE_H_
