#ifndef PLIMSOLL_COORDINATOR_API_OPENAI_CONVERSATION_H_
#define PLIMSOLL_COORDINATOR_API_OPENAI_CONVERSATION_H_

#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/api/json_input.h"
#include "text/conversation.h"

namespace plimsoll {

absl::StatusOr<std::vector<ChatMessage>> ReadMessages(const JsonField& list);

// Reads what else goes to the chat template: the tools, its arguments, and how the prompt ends.
absl::StatusOr<Conversation> ReadConversation(const JsonField& body,
                                              std::vector<ChatMessage> messages);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_OPENAI_CONVERSATION_H_
