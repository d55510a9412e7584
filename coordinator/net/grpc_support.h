// What the gRPC services share.
#ifndef PLIMSOLL_COORDINATOR_NET_GRPC_SUPPORT_H_
#define PLIMSOLL_COORDINATOR_NET_GRPC_SUPPORT_H_

#include <future>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/net/secret.h"
#include "coordinator/users/api_keys.h"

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

// The account of the key in that metadata, or else Unauthenticated. Null if no key is required.
absl::StatusOr<std::shared_ptr<Account>> AuthenticateClient(const grpc::ServerContextBase& context,
                                                            const ApiKeys& keys);

// The same for a call that changes the cluster. PermissionDenied unless the key is an
// administrator's or, on a server without keys, the caller is the coordinator's own user on this
// host. `listeners` are where the coordinator listens.
absl::StatusOr<std::shared_ptr<Account>> AuthenticateAdministrator(
    const grpc::ServerContextBase& context, const ApiKeys& keys,
    const std::shared_future<std::vector<Address>>& listeners);

// For every call that is a worker's.
absl::Status AuthenticateWorker(const grpc::ServerContextBase& context, const WorkerGate& gate);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_GRPC_SUPPORT_H_
