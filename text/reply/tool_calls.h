// How each family of models writes tool calls.
#ifndef PLIMSOLL_TEXT_REPLY_TOOL_CALLS_H_
#define PLIMSOLL_TEXT_REPLY_TOOL_CALLS_H_

#include <array>
#include <string_view>
#include <vector>

#include "text/conversation.h"
#include "text/reply/reply_format.h"

namespace plimsoll {

struct CallSyntax {
  ToolCallStyle style;
  std::string_view opener;
  std::string_view closer;       // If empty, calls run to the next opener or the end of the reply.
  bool has_json_strings = true;  // Inside which a marker is only text.
  bool may_start_bare = false;   // A reply that starts with { needs no opener.
  std::array<std::string_view, 2> inner_markers;  // Which may be control tokens too.
  // The calls that `body` consists of; none if it is anything else.
  std::vector<ToolCall> (*parse)(std::string_view body, const ReplyFormat& format);
};

// Null for ToolCallStyle::kNone.
const CallSyntax* FindCallSyntax(ToolCallStyle style);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_TOOL_CALLS_H_
