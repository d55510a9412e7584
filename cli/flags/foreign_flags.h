#ifndef PLIMSOLL_CLI_FLAGS_FOREIGN_FLAGS_H_
#define PLIMSOLL_CLI_FLAGS_FOREIGN_FLAGS_H_

#include <span>

#include "absl/status/status.h"
#include "cli/flags/command.h"

namespace plimsoll {

// InvalidArgument if a command's `arguments` have flags of llama.cpp or vLLM. It says what to use
// in place of each. They are not taken as aliases, since few mean exactly the same.
absl::Status RefuseForeignFlags(const Command& command, std::span<const char* const> arguments);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_FLAGS_FOREIGN_FLAGS_H_
