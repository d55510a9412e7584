#include "worker/process/coordinator_channel.h"

#include "client/tls.h"
#include "grpcpp/client_context.h"
#include "grpcpp/support/channel_arguments.h"

namespace plimsoll {

absl::StatusOr<std::shared_ptr<grpc::Channel>> DialCoordinator(const JoinOptions& options,
                                                               grpc::ClientContext& call) {
  if (!options.join_token.empty())
    call.AddMetadata("authorization", "Bearer " + options.join_token);
  grpc::ChannelArguments arguments;
  // Otherwise channels would share a connection, and a new one its reconnection back-off.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return NewChannel(options.coordinator.ToString(), options.tls, arguments);
}

}  // namespace plimsoll
