#ifndef PLIMSOLL_WORKER_PROCESS_COORDINATOR_CHANNEL_H_
#define PLIMSOLL_WORKER_PROCESS_COORDINATOR_CHANNEL_H_

#include <memory>

#include "absl/status/statusor.h"
#include "worker/process/join_options.h"

namespace grpc {
class Channel;
class ClientContext;
}  // namespace grpc

namespace plimsoll {

// A connection of its own for `call`, to which it adds the join token. Reads the certificate files
// each time, so renewed ones need no restart, and fails only if they are unusable.
absl::StatusOr<std::shared_ptr<grpc::Channel>> DialCoordinator(const JoinOptions& options,
                                                               grpc::ClientContext& call);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_PROCESS_COORDINATOR_CHANNEL_H_
