// The gRPC service plimsoll.v1.Inference.
#ifndef PLIMSOLL_COORDINATOR_API_INFERENCE_SERVICE_H_
#define PLIMSOLL_COORDINATOR_API_INFERENCE_SERVICE_H_

#include <memory>

#include "coordinator/net/secret.h"
#include "coordinator/request/engine.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace plimsoll {

// For a synchronous server, where each open stream has a thread. The server should accept messages
// of up to kMaxRequestBytes. `engine` must outlive the service.
std::unique_ptr<grpc::Service> NewInferenceService(Engine& engine, const Secret& api_key);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_INFERENCE_SERVICE_H_
