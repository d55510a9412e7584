#ifndef PLIMSOLL_COORDINATOR_API_INFERENCE_SERVICE_H_
#define PLIMSOLL_COORDINATOR_API_INFERENCE_SERVICE_H_

#include "coordinator/net/rpc/rpc_server.h"
#include "coordinator/request/engine.h"

namespace plimsoll {

// plimsoll.v1.Inference. `engine` must outlive the server that has it.
RpcService InferenceService(Engine& engine);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_INFERENCE_SERVICE_H_
