#ifndef PLIMSOLL_CLI_FLAGS_CHAT_OPTIONS_H_
#define PLIMSOLL_CLI_FLAGS_CHAT_OPTIONS_H_

#include <string>

#include "client/client_options.h"
#include "text/request_defaults.h"

namespace plimsoll {

struct ChatOptions {
  ClientOptions coordinator;
  RequestDefaults answer;  // See AnswerFlags.
  std::string model;       // Empty: the coordinator's first.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_FLAGS_CHAT_OPTIONS_H_
