#ifndef PLIMSOLL_COORDINATOR_SERVICES_DELIVERY_SERVICE_H_
#define PLIMSOLL_COORDINATOR_SERVICES_DELIVERY_SERVICE_H_

#include <memory>

#include "coordinator/net/secret.h"
#include "model/model.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace plimsoll {

// plimsoll.v1.Delivery. It downloads a hub model when a worker first lacks it. `gate` must outlive
// it.
std::unique_ptr<grpc::Service> NewDeliveryService(const Model& model, const WorkerGate& gate);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SERVICES_DELIVERY_SERVICE_H_
