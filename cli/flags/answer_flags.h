// How an answer is drawn. `run` and `chat` ask for this; `serve` gives it to requests that do not.
#ifndef PLIMSOLL_CLI_FLAGS_ANSWER_FLAGS_H_
#define PLIMSOLL_CLI_FLAGS_ANSWER_FLAGS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "cli/flags/command.h"
#include "text/request_defaults.h"

namespace plimsoll {

struct TextModel;

std::vector<FlagSpec> AnswerFlags();
absl::StatusOr<RequestDefaults> ReadAnswerFlags(const Flags& flags);

// Lays a server's defaults over the model's. Fails if they would make every chat fail.
absl::Status SetServerDefaults(const RequestDefaults& defaults, TextModel& text);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_FLAGS_ANSWER_FLAGS_H_
