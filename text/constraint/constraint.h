// What a request requires of a reply. Plain data, all of which is a client's.
#ifndef PLIMSOLL_TEXT_CONSTRAINT_CONSTRAINT_H_
#define PLIMSOLL_TEXT_CONSTRAINT_CONSTRAINT_H_

#include <string>
#include <vector>

namespace plimsoll {

// What the answer must be. It does not apply to reasoning or to tool calls.
struct Constraint {
  enum Kind {
    kNone,
    kJsonSchema,
    kRegex,    // Which matches the whole answer.
    kChoices,  // One of `choices`.
    kGrammar,  // In GBNF or in Lark.
  };

  Kind kind = kNone;
  std::string text;
  std::vector<std::string> choices;
};

// Which calls a reply may make. A tool's own JSON says whether it is strict.
struct ToolChoice {
  bool is_required = false;        // The reply is calls, and no answer.
  std::vector<std::string> names;  // Empty allows every tool.
  bool allows_several = true;      // Calls in one reply. It has effect only on constrained replies.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_CONSTRAINT_CONSTRAINT_H_
