#ifndef PLIMSOLL_COORDINATOR_API_INFERENCE_SERVICE_H_
#define PLIMSOLL_COORDINATOR_API_INFERENCE_SERVICE_H_

#include "coordinator/net/rpc/rpc_server.h"
#include "coordinator/request/engine_directory.h"

namespace plimsoll {

// plimsoll.v1.Inference. `engines` must outlive the server that has it.
RpcService InferenceService(EngineDirectory& engines);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_INFERENCE_SERVICE_H_
