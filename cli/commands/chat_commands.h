// What a line that starts with a slash does in a chat.
#ifndef PLIMSOLL_CLI_COMMANDS_CHAT_COMMANDS_H_
#define PLIMSOLL_CLI_COMMANDS_CHAT_COMMANDS_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "plimsoll/v1/inference.pb.h"

namespace plimsoll {

struct ChatInstruction {
  std::string name;  // In lower case, with its slash.
  std::string argument;
};

// Nothing if `line` is meant for the model, as one that starts with a path is.
std::optional<ChatInstruction> ParseChatInstruction(std::string_view line);

// Changes `request`, which holds the conversation and its settings, and returns what to tell the
// user. On an error, as for an unknown command, it changes nothing. Leaving is the caller's to do.
absl::StatusOr<std::string> ObeyChatInstruction(const ChatInstruction& instruction,
                                                v1::ChatRequest& request);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_COMMANDS_CHAT_COMMANDS_H_
