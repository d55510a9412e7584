// Regular expressions as trees. They are read here, and not passed on to xgrammar as text, because
// a JSON string escapes some characters, a schema's pattern is a search, and lengths bound it.
#ifndef PLIMSOLL_TEXT_CONSTRAINT_PATTERN_H_
#define PLIMSOLL_TEXT_CONSTRAINT_PATTERN_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "text/constraint/ebnf.h"

namespace plimsoll {

// Inclusive ranges of code points, in order and apart. It holds no surrogate.
using CharacterSet = std::vector<std::pair<char32_t, char32_t>>;

CharacterSet EveryCharacter();
CharacterSet Without(const CharacterSet& set, const CharacterSet& removed);
bool Holds(const CharacterSet& set, char32_t code);

struct Pattern {
  enum Kind {
    kSequence,
    kChoice,
    kCharacter,  // One of `characters`.
    kRepeat,     // Its one part, from `least` to `most` times.
    kStart,      // These two do not outlast ParsePattern.
    kEnd,
  };

  static Pattern AnyText();

  Kind kind = kSequence;
  std::vector<Pattern> parts;
  CharacterSet characters;
  int least = 0;
  int most = kEndless;
};

enum class Matching {
  kWhole,
  kSearch,  // Other text may come before and after, unless ^ or $ forbids it.
};

// Reads JavaScript's syntax, without lookaround, back references, \b, \p and flags. The result
// matches whole texts. An error is the rest of a sentence about the regex.
absl::StatusOr<Pattern> ParsePattern(std::string_view regex, Matching matching);

// A pattern that matches only texts of `pattern` with `least` to `most` characters. It matches all
// of them if only one repeat decides the length. Absent if no such pattern is found.
std::optional<Pattern> WithLength(const Pattern& pattern, int least, int most);

// The regex of a JSON Schema `format`. Empty for one that is only an annotation here.
std::string_view RegexOfFormat(std::string_view format);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_CONSTRAINT_PATTERN_H_
