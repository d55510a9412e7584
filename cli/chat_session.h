// A conversation in the terminal with a running coordinator.
#ifndef PLIMSOLL_CLI_CHAT_SESSION_H_
#define PLIMSOLL_CLI_CHAT_SESSION_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "client/client_options.h"

namespace plimsoll {

struct ChatOptions {
  ClientOptions coordinator;
  std::optional<std::string> system;
  std::optional<int> max_tokens;
  std::optional<float> temperature;
  std::optional<uint64_t> seed;
};

// Reads a turn from each line of stdin until it ends. Answers go to stdout, all else to stderr.
// While it runs it handles SIGINT itself, so no other thread may be waiting for that signal.
absl::Status RunChatSession(const ChatOptions& options);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_CHAT_SESSION_H_
