#ifndef PLIMSOLL_COORDINATOR_API_OPENAI_ERROR_H_
#define PLIMSOLL_COORDINATOR_API_OPENAI_ERROR_H_

#include "absl/status/status.h"
#include "coordinator/net/http/http_message.h"

namespace plimsoll {

// The HTTP status that makes OpenAI's clients retry or give up as they should, and a body of
// {"error": {"message", "type", "param", "code"}}.
HttpAnswer ErrorResponse(const absl::Status& status);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_OPENAI_ERROR_H_
