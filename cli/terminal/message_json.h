#ifndef PLIMSOLL_CLI_TERMINAL_MESSAGE_JSON_H_
#define PLIMSOLL_CLI_TERMINAL_MESSAGE_JSON_H_

#include "absl/status/status.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace plimsoll {

// Prints MessageJson on standard output.
absl::Status PrintJson(const google::protobuf::Message& message);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_TERMINAL_MESSAGE_JSON_H_
