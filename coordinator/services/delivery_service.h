#ifndef PLIMSOLL_COORDINATOR_SERVICES_DELIVERY_SERVICE_H_
#define PLIMSOLL_COORDINATOR_SERVICES_DELIVERY_SERVICE_H_

#include <cstdint>
#include <functional>
#include <memory>

#include "coordinator/net/secret.h"
#include "model/model.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace plimsoll {

class ModelDelivery;

// Gives one model's bytes to workers. It downloads a hub model when a worker first lacks it.
std::shared_ptr<ModelDelivery> NewModelDelivery(const Model& model);

// Returns null if no model has that ContentIdOf.
using DeliveryFinder = std::function<std::shared_ptr<ModelDelivery>(uint64_t content_id)>;

// plimsoll.v1.Delivery. `gate` must outlive it.
std::unique_ptr<grpc::Service> NewDeliveryService(DeliveryFinder find, const WorkerGate& gate);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SERVICES_DELIVERY_SERVICE_H_
