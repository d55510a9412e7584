// Writing a reply or an error as Anthropic's Messages API does.
#ifndef PLIMSOLL_COORDINATOR_API_AGENTS_MESSAGES_REPLY_H_
#define PLIMSOLL_COORDINATOR_API_AGENTS_MESSAGES_REPLY_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "coordinator/api/agents/block_reply.h"
#include "coordinator/net/http/http_message.h"

namespace plimsoll {

// `max_tokens` is as MaxTokensOf gives it.
std::unique_ptr<BlockWriter> NewMessagesWriter(std::string id, std::string model,
                                               std::optional<int> max_tokens);

// The status that OpenAI's routes would give, and {"type": "error", "error": {"type", "message"}}.
HttpAnswer MessagesError(const absl::Status& status);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_AGENTS_MESSAGES_REPLY_H_
