// The ways in which each server's clients turn reasoning on or off, or say how hard to reason.
#ifndef PLIMSOLL_COORDINATOR_API_OPENAI_REASONING_H_
#define PLIMSOLL_COORDINATOR_API_OPENAI_REASONING_H_

#include "absl/status/status.h"
#include "coordinator/api/json_input.h"
#include "coordinator/api/openai_request.h"

namespace plimsoll {

// Sets the `think` and `reasoning_effort` of `conversation`, and any budget that comes with them.
absl::Status ReadReasoning(const JsonField& body, Conversation& conversation,
                           CompletionRequest& request);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_OPENAI_REASONING_H_
