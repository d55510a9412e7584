// Limits on the calls that have a thread each: the workers', and those of gRPC's reflection.
#ifndef PLIMSOLL_COORDINATOR_NET_RPC_BLOCKING_CALLS_H_
#define PLIMSOLL_COORDINATOR_NET_RPC_BLOCKING_CALLS_H_

#include <functional>
#include <memory>

#include "coordinator/net/rpc/rpc_connections.h"
#include "grpcpp/support/server_interceptor.h"

namespace plimsoll {

// Reserves a worker's connection for as long as its call lasts, and lets only a few calls without a
// credential have a thread at once. `is_worker` says whether a call has one.
std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> NewBlockingCallGuard(
    FrontDoor& door, std::shared_ptr<RpcConnections> connections,
    std::function<bool(const char* path)> is_blocking,
    std::function<bool(const grpc::ServerContextBase&)> is_worker);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_RPC_BLOCKING_CALLS_H_
