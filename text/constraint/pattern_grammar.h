#ifndef PLIMSOLL_TEXT_CONSTRAINT_PATTERN_GRAMMAR_H_
#define PLIMSOLL_TEXT_CONSTRAINT_PATTERN_GRAMMAR_H_

#include <string>

#include "text/constraint/ebnf.h"
#include "text/constraint/pattern.h"

namespace plimsoll {

// How a text's characters are written in a reply.
enum class Spelling {
  kPlain,
  kJson,       // Between a JSON string's quotes.
  kInsideTags  // Plain, but with no "<" that the pattern does not insist on.
};

// Returns an expression.
std::string WritePattern(const Pattern& pattern, Spelling spelling, Ebnf& grammar);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_CONSTRAINT_PATTERN_GRAMMAR_H_
