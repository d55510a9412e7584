// A generation as the body of OpenAI's reply: one JSON object, or server-sent events.
#ifndef PLIMSOLL_COORDINATOR_API_OPENAI_COMPLETION_H_
#define PLIMSOLL_COORDINATOR_API_OPENAI_COMPLETION_H_

#include <functional>
#include <memory>

#include "coordinator/api/openai_reply.h"
#include "coordinator/net/endpoint.h"
#include "coordinator/request/engine.h"

namespace plimsoll {

// Keeps no reference to `request`.
ReplyOr NewCompletionReply(const CompletionRequest& request, const std::string& model,
                           std::unique_ptr<Generation> generation,
                           std::unique_ptr<ChoiceWriter> writer, CallInput& call);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_OPENAI_COMPLETION_H_
