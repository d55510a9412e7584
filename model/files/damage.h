// Messages about files that are not what they should be.
#ifndef PLIMSOLL_MODEL_FILES_DAMAGE_H_
#define PLIMSOLL_MODEL_FILES_DAMAGE_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace plimsoll {

// The error for a file that starts with `start` and is not `expected` ("a GGUF file"). Says what it
// is instead when it is one of the things that people download by mistake.
absl::Status WrongKindOfFile(std::string_view name, std::string_view start,
                             std::string_view expected);

// Text from a file or a server, cut short and made safe to put in a message.
std::string Excerpt(std::string_view text);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FILES_DAMAGE_H_
