// What the gRPC services share.
#ifndef PLIMSOLL_COORDINATOR_NET_GRPC_SUPPORT_H_
#define PLIMSOLL_COORDINATOR_NET_GRPC_SUPPORT_H_

#include <string_view>

#include "absl/status/status.h"
#include "coordinator/net/secret.h"

namespace grpc {
class ServerContextBase;
class Status;
}  // namespace grpc

namespace plimsoll {

// Cuts the message to what gRPC's metadata can carry.
grpc::Status ToGrpc(const absl::Status& status);

// Unauthenticated unless the call's `authorization` metadata holds the secret, which the message
// calls `name`.
absl::Status Authenticate(const grpc::ServerContextBase& context, const Secret& secret,
                          std::string_view name);

// For every call that is a worker's.
absl::Status AuthenticateWorker(const grpc::ServerContextBase& context, const WorkerGate& gate);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_GRPC_SUPPORT_H_
