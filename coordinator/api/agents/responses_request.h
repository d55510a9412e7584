// Reading the body of OpenAI's /v1/responses.
#ifndef PLIMSOLL_COORDINATOR_API_AGENTS_RESPONSES_REQUEST_H_
#define PLIMSOLL_COORDINATOR_API_AGENTS_RESPONSES_REQUEST_H_

#include <string>

#include "absl/status/statusor.h"
#include "coordinator/api/agents/responses_tools.h"
#include "coordinator/api/openai_request.h"

namespace plimsoll {

struct ResponsesRequest {
  CompletionRequest chat;
  ClientTools tools;
  std::string settings_json;  // The object of the request's fields that a response repeats.
};

absl::StatusOr<ResponsesRequest> ReadResponsesRequest(const JsonField& body);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_AGENTS_RESPONSES_REQUEST_H_
