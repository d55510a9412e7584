#ifndef PLIMSOLL_TEXT_CONSTRAINT_REPLY_GRAMMAR_H_
#define PLIMSOLL_TEXT_CONSTRAINT_REPLY_GRAMMAR_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "text/constraint/constraint.h"
#include "text/constraint/grammar.h"
#include "text/constraint/reasoning_tracker.h"
#include "text/reply/reply_format.h"

namespace plimsoll {

// All that the grammar of one reply depends on.
struct ReplyRequirements {
  // Whether there is anything to enforce.
  bool needs_grammar() const;

  const Constraint& constraint;
  const ToolChoice& tool_choice;
  const std::vector<std::string>& tools_json;  // As in Conversation.
  const ReplyFormat& format;
  const ReasoningRules& reasoning;
  const Tokenizer& tokenizer;
  int vocab = 0;
  bool drops_first_space = false;  // Whoever reads the reply does, as SentencePiece needs.
};

// The grammar of a whole reply, but for the text and the closer of its reasoning. Those two stand
// in it as one token, ReasoningToken, so that reasoning costs the matcher nothing.
//
// An error starts with a field's name and a colon. The constraint's is "constraint".
absl::StatusOr<GrammarSource> WriteReplyGrammar(const ReplyRequirements& requirements);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_CONSTRAINT_REPLY_GRAMMAR_H_
