// A gRPC method for clients, which takes one message and answers with one or with a stream.
#ifndef PLIMSOLL_COORDINATOR_NET_RPC_RPC_METHOD_H_
#define PLIMSOLL_COORDINATOR_NET_RPC_RPC_METHOD_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/status.h"
#include "coordinator/net/endpoint.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace plimsoll {

struct RpcMethod {
  const char* path;   // "/plimsoll.v1.Inference/Chat"
  Endpoint endpoint;  // Its body is the message, inflated and not yet parsed.
  bool needs_key = true;
  // If set, it is called on the event loop before a call waits for its lane, and may refuse it.
  // What it returns is held until `respond` has run.
  std::function<absl::StatusOr<std::shared_ptr<void>>()> take_turn;
  bool needs_admin = false;  // See AuthenticateAdministrator.
};

// For a method that takes long: a call gets `refusal` at once while another is being answered.
RpcMethod OneAtATime(RpcMethod method, const absl::Status& refusal);

// Takes the body out of `input`. A message is measured before it is built, because two bytes of it
// can become hundreds: if it and a copy would not fit the budget, the error is OutOfRange.
absl::Status ParseMessage(CallInput& input, google::protobuf::Message& message);

// The method that parses a `Request`, and replies with the message that `answer` makes of it.
template <typename Request, typename Answer>
RpcMethod UnaryMethod(const char* path, std::optional<Lane> lane, Answer answer) {
  const auto respond = [answer](CallInput input) -> ReplyOr {
    Request request;
    RETURN_IF_ERROR(ParseMessage(input, request));
    ASSIGN_OR_RETURN(const auto response, answer(request));
    return WholeReply(absl::Cord(response.SerializeAsString()), input.budget);
  };
  return {path, {.respond = respond, .lane = lane}};
}

// gRPC's gzip and deflate, which no request of the protos can start like.
bool IsCompressed(std::string_view message);
// OutOfRange as soon as it passes `limit_bytes`.
absl::StatusOr<std::string> Inflate(std::string_view message, int64_t limit_bytes);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_RPC_RPC_METHOD_H_
