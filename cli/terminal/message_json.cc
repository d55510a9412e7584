#include "cli/terminal/message_json.h"

#include "base/status.h"
#include "cli/terminal/files.h"
#include "proto/message_json.h"

namespace plimsoll {

absl::Status PrintJson(const google::protobuf::Message& message) {
  ASSIGN_OR_RETURN(const std::string json, MessageJson(message));
  return Print(json);
}

}  // namespace plimsoll
