// The grammar of tool calls, in each format that text/reply reads.
#ifndef PLIMSOLL_TEXT_CONSTRAINT_CALL_GRAMMAR_H_
#define PLIMSOLL_TEXT_CONSTRAINT_CALL_GRAMMAR_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "text/constraint/constraint.h"
#include "text/constraint/ebnf.h"
#include "text/reply/reply_format.h"
#include "text/tokenizer/tokenizer.h"

namespace plimsoll {

// An expression for a format's marker: its token if the vocabulary has one, or else its text.
std::string MarkerExpression(std::string_view marker, const Tokenizer& tokenizer);

// `tools_json` is as in Conversation.
bool HasStrictTool(const std::vector<std::string>& tools_json);

// An expression for a reply's calls, from the first marker to the last. A strict tool's arguments
// fit its schema. Another's fit as much of it as can be enforced. An error starts with a field's
// name and a colon.
absl::StatusOr<std::string> WriteCalls(const std::vector<std::string>& tools_json,
                                       const ToolChoice& choice, const ReplyFormat& format,
                                       const Tokenizer& tokenizer, Ebnf& grammar);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_CONSTRAINT_CALL_GRAMMAR_H_
