// The manual and shell completion, written from the command tables so that they cannot drift.
#ifndef PLIMSOLL_CLI_COMMANDS_REFERENCE_H_
#define PLIMSOLL_CLI_COMMANDS_REFERENCE_H_

#include <span>
#include <string>
#include <vector>

#include "cli/flags/command.h"

namespace plimsoll {

// The hidden `plimsoll reference FORMAT`, which describes those of `commands` that are not hidden.
Command ReferenceCommand(std::vector<Command> commands);

// In completion.cc.
std::string BashCompletion(std::span<const Command> commands);
std::string ZshCompletion(std::span<const Command> commands);
std::string FishCompletion(std::span<const Command> commands);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_COMMANDS_REFERENCE_H_
