#ifndef PLIMSOLL_COORDINATOR_NET_RPC_RPC_SERVER_H_
#define PLIMSOLL_COORDINATOR_NET_RPC_RPC_SERVER_H_

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "coordinator/net/rpc/rpc_method.h"
#include "coordinator/net/server_tls.h"
#include "coordinator/users/api_keys.h"

namespace grpc {
class ServerContextBase;
class Service;
namespace internal {
class MethodHandler;
}  // namespace internal
}  // namespace grpc

namespace plimsoll {

// The methods of one service of the protos that has some for clients.
struct RpcService {
  // A stream in both directions, with a thread of its own.
  struct WorkersMethod {
    const char* path;
    std::function<grpc::internal::MethodHandler*()> new_handler;
  };

  std::vector<RpcMethod> methods;
  std::optional<WorkersMethod> workers_method;
};

struct RpcServerOptions {
  Address listen;
  std::optional<ServerTls> tls;
  ApiKeys keys;
  std::vector<RpcService> services;
  // Their methods have a thread each. Each must check the credential before it reads a message.
  std::vector<std::shared_ptr<grpc::Service>> workers_services;
  std::function<bool(const grpc::ServerContextBase&)> is_worker;
};

// The gRPC port, with reflection. The door accepts its connections and runs clients' calls.
class RpcServer {
 public:
  // `door`, and what the services refer to, must outlive the server.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(FrontDoor& door,
                                                          RpcServerOptions options);
  // Gives the calls under way a moment to deliver their errors, and cancels the rest.
  virtual ~RpcServer() = default;

  virtual const Address& address() const = 0;
  // Where this host's processes can reach it in plain text.
  virtual Address local_address() const = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_RPC_RPC_SERVER_H_
