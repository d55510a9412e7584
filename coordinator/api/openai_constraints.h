// The fields that limit which tokens a reply may have, under the names that each server gives them.
#ifndef PLIMSOLL_COORDINATOR_API_OPENAI_CONSTRAINTS_H_
#define PLIMSOLL_COORDINATOR_API_OPENAI_CONSTRAINTS_H_

#include "absl/status/status.h"
#include "coordinator/api/json_input.h"
#include "coordinator/api/openai_request.h"

namespace plimsoll {

// Of both routes: response_format and its kin, min_tokens and stop_token_ids.
absl::Status ReadConstraints(const JsonField& body, CompletionRequest& request);

// Of a chat: tool_choice and a budget for reasoning. Call it once parallel_tool_calls has been
// read.
absl::Status ReadChatConstraints(const JsonField& body, CompletionRequest& request);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_OPENAI_CONSTRAINTS_H_
