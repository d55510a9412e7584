// Writing a reply as OpenAI's response object, or as the events that build one.
#ifndef PLIMSOLL_COORDINATOR_API_AGENTS_RESPONSES_REPLY_H_
#define PLIMSOLL_COORDINATOR_API_AGENTS_RESPONSES_REPLY_H_

#include <memory>
#include <string>

#include "coordinator/api/agents/block_reply.h"
#include "coordinator/api/agents/responses_request.h"

namespace plimsoll {

std::unique_ptr<BlockWriter> NewResponsesWriter(ResponsesRequest request, std::string model);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_AGENTS_RESPONSES_REPLY_H_
