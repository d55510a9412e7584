#ifndef PLIMSOLL_TEXT_REPLY_REPLY_FORMAT_H_
#define PLIMSOLL_TEXT_REPLY_REPLY_FORMAT_H_

#include <string>
#include <string_view>
#include <vector>

namespace plimsoll {

inline constexpr std::string_view kThinkOpen = "<think>";
inline constexpr std::string_view kThinkClose = "</think>";

enum class ToolCallStyle {
  kNone,
  kHermes,   // <tool_call>{"name": ..., "arguments": {...}}</tool_call>; Qwen too.
  kLlama3,   // The whole reply is {"name": ..., "parameters": {...}}, perhaps after <|python_tag|>.
  kMistral,  // [TOOL_CALLS][{"name": ..., "arguments": {...}}], or [TOOL_CALLS]name[ARGS]{...}.
  kQwenXml,  // <tool_call><function=name><parameter=key>value</parameter></function></tool_call>.
};

// How to read the reply to a prompt. The default, for raw prompts, passes all text through.
struct ReplyFormat {
  ToolCallStyle tool_style = ToolCallStyle::kNone;  // kNone if the request has no tools.
  bool parse_reasoning = false;                     // A leading <think> block is reasoning.
  bool starts_in_reasoning = false;                 // The prompt ends inside an open <think>.
  std::vector<std::string> tools_json;  // For kQwenXml, whose values take their types from these.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_REPLY_FORMAT_H_
