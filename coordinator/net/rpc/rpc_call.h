// A client's call, on gRPC's callback API. Every method is served as a stream of raw messages in
// both directions, which is the same on the wire, and lets the key be checked before any is read.
#ifndef PLIMSOLL_COORDINATOR_NET_RPC_RPC_CALL_H_
#define PLIMSOLL_COORDINATOR_NET_RPC_RPC_CALL_H_

#include <future>
#include <memory>
#include <vector>

#include "base/address.h"
#include "coordinator/net/rpc/rpc_connections.h"
#include "coordinator/net/rpc/rpc_method.h"
#include "coordinator/users/api_keys.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/server_callback.h"

namespace plimsoll {

using RawReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// On a thread of gRPC's. The reactor frees itself when the call has ended.
RawReactor* StartRpcCall(grpc::CallbackServerContext& context, FrontDoor& door,
                         std::shared_ptr<RpcConnections> connections,
                         std::shared_ptr<const RpcMethod> method, const ApiKeys& keys,
                         const std::shared_future<std::vector<Address>>& listeners);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_RPC_RPC_CALL_H_
