#ifndef PLIMSOLL_TEXT_REPLY_REPLY_FORMAT_H_
#define PLIMSOLL_TEXT_REPLY_REPLY_FORMAT_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace plimsoll {

class ToolSchemas;

enum class ToolCallStyle {
  kNone,
  kHermes,   // <tool_call>{"name": ..., "arguments": {...}}</tool_call>; Qwen too.
  kLlama3,   // The whole reply is {"name": ..., "parameters": {...}}, perhaps after <|python_tag|>.
  kMistral,  // [TOOL_CALLS][{"name": ..., "arguments": {...}}], or [TOOL_CALLS]name[ARGS]{...}.
  kQwenXml,  // <tool_call><function=name><parameter=key>value</parameter></function></tool_call>.
};

// What a model writes before and after its reasoning, such as <think> and </think>.
struct ReasoningMarkers {
  std::string opener;
  std::string closer;
  bool closer_is_token = false;  // The vocabulary has a token for it.

  bool operator==(const ReasoningMarkers&) const = default;
};

// How to read the reply to a prompt. The default, for raw prompts, passes all text through.
struct ReplyFormat {
  ToolCallStyle tool_style = ToolCallStyle::kNone;  // kNone if the request has no tools.
  bool call_markers_are_tokens = false;             // The vocabulary has a token for each.
  std::shared_ptr<const ToolSchemas> tools;         // Set unless the style is kNone.
  std::vector<ReasoningMarkers> reasoning;          // The pairs that the model may use.
  std::optional<ReasoningMarkers> open_reasoning;   // The pair that the prompt ends inside.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_REPLY_FORMAT_H_
