// Reading the body of Anthropic's /v1/messages.
#ifndef PLIMSOLL_COORDINATOR_API_AGENTS_MESSAGES_REQUEST_H_
#define PLIMSOLL_COORDINATOR_API_AGENTS_MESSAGES_REQUEST_H_

#include "absl/status/statusor.h"
#include "coordinator/api/json_input.h"
#include "coordinator/api/openai_request.h"

namespace plimsoll {

struct MessagesRequest {
  CompletionRequest chat;
  // A client that asked for no thinking takes the first block to be the answer.
  bool shows_thinking = false;
};

absl::StatusOr<MessagesRequest> ReadMessagesRequest(const JsonField& body);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_AGENTS_MESSAGES_REQUEST_H_
