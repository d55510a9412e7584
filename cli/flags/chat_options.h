#ifndef PLIMSOLL_CLI_FLAGS_CHAT_OPTIONS_H_
#define PLIMSOLL_CLI_FLAGS_CHAT_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "client/client_options.h"

namespace plimsoll {

struct ChatOptions {
  ClientOptions coordinator;
  std::optional<std::string> system;
  std::optional<int> max_tokens;
  std::optional<float> temperature;
  std::optional<uint64_t> seed;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_FLAGS_CHAT_OPTIONS_H_
