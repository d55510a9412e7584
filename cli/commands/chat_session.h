// A conversation in the terminal with a running coordinator.
#ifndef PLIMSOLL_CLI_COMMANDS_CHAT_SESSION_H_
#define PLIMSOLL_CLI_COMMANDS_CHAT_SESSION_H_

#include "absl/status/status.h"
#include "cli/flags/chat_options.h"

namespace plimsoll {

// Reads a turn from each line of stdin until it ends. Answers go to stdout, all else to stderr.
// While it runs it handles SIGINT itself, so no other thread may be waiting for that signal.
absl::Status RunChatSession(const ChatOptions& options);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_COMMANDS_CHAT_SESSION_H_
