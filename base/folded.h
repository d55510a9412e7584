#ifndef PLIMSOLL_BASE_FOLDED_H_
#define PLIMSOLL_BASE_FOLDED_H_

#include <string>
#include <string_view>

#include "absl/strings/ascii.h"

namespace plimsoll {

// What a user typed, in lower case and without the white space around it.
inline std::string Folded(std::string_view text) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace({text.data(), text.size()}));
}

}  // namespace plimsoll

#endif  // PLIMSOLL_BASE_FOLDED_H_
