// Parameters, OpenAI's or another server's, that would change the answer and are not supported.
#ifndef PLIMSOLL_COORDINATOR_API_OPENAI_REFUSALS_H_
#define PLIMSOLL_COORDINATOR_API_OPENAI_REFUSALS_H_

#include <string_view>

#include "absl/status/status.h"
#include "coordinator/api/json_input.h"

namespace plimsoll {

struct Refusal {
  std::string_view name;
  std::string_view harmless_json;  // The value that asks for nothing, besides null.
  std::string_view advice;
};

// A FieldError if `body` asks for that parameter.
absl::Status Refuse(const JsonField& body, const Refusal& refusal);
// The same for every parameter that neither route supports.
absl::Status RefuseUnsupported(const JsonField& body);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_OPENAI_REFUSALS_H_
