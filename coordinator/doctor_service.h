#ifndef PLIMSOLL_COORDINATOR_DOCTOR_SERVICE_H_
#define PLIMSOLL_COORDINATOR_DOCTOR_SERVICE_H_

#include <memory>

#include "coordinator/secret.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace plimsoll {

class Examiner;

// plimsoll.v1.Doctor. The arguments must outlive it.
std::unique_ptr<grpc::Service> NewDoctorService(Examiner& examiner, const WorkerGate& gate,
                                                const Secret& api_key);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_DOCTOR_SERVICE_H_
