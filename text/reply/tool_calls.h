// How each family of models writes tool calls.
#ifndef PLIMSOLL_TEXT_REPLY_TOOL_CALLS_H_
#define PLIMSOLL_TEXT_REPLY_TOOL_CALLS_H_

#include <array>
#include <cstddef>
#include <string_view>
#include <vector>

#include "text/conversation.h"
#include "text/reply/reply_format.h"
#include "text/reply/reply_text.h"

namespace plimsoll {

struct CallSyntax {
  ToolCallStyle style;
  std::string_view opener;
  std::string_view closer;      // If empty, calls run to the next opener or the end of the reply.
  bool may_start_bare = false;  // The model is taught to answer with a call and no opener.
  std::array<std::string_view, 4> inner_markers;  // Which may be control tokens too.
  std::string_view body_start;   // The word that starts a body which is neither JSON nor XML.
  std::string_view name_closer;  // If set, a body is a name, this marker, and JSON.
  std::array<std::string_view, 2> section;  // What stands before and after all of a reply's calls.

  // All of the above that are set.
  std::vector<std::string_view> Markers() const;
};

inline constexpr std::string_view kMistralId = "[CALL_ID]";
inline constexpr std::string_view kMistralArguments = "[ARGS]";

// What models put around a call in place of its markers, or inside them.
struct CallWrapper {
  std::string_view opener, closer;
};
inline constexpr CallWrapper kCallWrappers[] = {
    {"```json", "```"},    {"```xml", "```"},
    {"```", "```"},        {"<tools>", "</tools>"},
    {"<json>", "</json>"}, {"<function_call>", "</function_call>"},
    {"<tool>", "</tool>"}, {"<response>", "</response>"}};

// Null for ToolCallStyle::kNone.
const CallSyntax* FindCallSyntax(ToolCallStyle style);

bool IsFunctionName(std::string_view text);

struct CallBlock {
  std::vector<ToolCall> calls;  // None if the text is anything else.
  size_t size = 0;              // Of their text, with its markers.
  bool is_closed = false;       // By the syntax's closer.
};

// Reads the calls that start the first `size` bytes of `text`, with or without their opener.
// `is_final` says that the model ended its reply there; only then is anything that it left open
// taken as complete.
CallBlock ReadCallBlock(const ReplyText& text, size_t size, const CallSyntax& syntax,
                        const ToolSchemas& tools, bool is_final);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_TOOL_CALLS_H_
