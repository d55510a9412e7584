#ifndef PLIMSOLL_PROTO_MESSAGE_JSON_H_
#define PLIMSOLL_PROTO_MESSAGE_JSON_H_

#include <string>

#include "absl/status/statusor.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace plimsoll {

// Indented proto JSON with the proto's field names and with defaults. 64-bit integers are numbers,
// so that `jq` can add up bytes; protobuf's own printer would quote them.
absl::StatusOr<std::string> MessageJson(const google::protobuf::Message& message);

}  // namespace plimsoll

#endif  // PLIMSOLL_PROTO_MESSAGE_JSON_H_
