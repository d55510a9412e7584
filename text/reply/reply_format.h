// How each family of models sets its reasoning and its tool calls apart from its answer.
//
// Every format has the same three methods, and is reached through the functions at the end. So a
// front end names no format, and a format that lacks a method does not compile.
#ifndef PLIMSOLL_TEXT_REPLY_REPLY_FORMAT_H_
#define PLIMSOLL_TEXT_REPLY_REPLY_FORMAT_H_

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace plimsoll {

class MarkedText;
class ReplyReader;
class Tokenizer;
class ToolSchemas;

enum class ToolCallStyle {
  kNone,
  kHermes,   // <tool_call>{"name": ..., "arguments": {...}}</tool_call>; Qwen too.
  kLlama3,   // The whole reply is {"name": ..., "parameters": {...}}, perhaps after <|python_tag|>.
  kMistral,  // [TOOL_CALLS][{"name": ..., "arguments": {...}}], or [TOOL_CALLS]name[ARGS]{...}.
  kQwenXml,  // <tool_call><function=name><parameter=key>value</parameter></function></tool_call>.
  kGemma4,   // <|tool_call>call:name{key:<|"|>value<|"|>}<tool_call|>.
  kGlm,      // <tool_call>name<arg_key>key</arg_key><arg_value>value</arg_value></tool_call>.
  // These three put a name, a marker and JSON between two markers; see text/reply/named_call.h.
  kKimi,
  kDeepSeek,        // From V3.1 on.
  kDeepSeekFenced,  // V3 and R1.
};

// What a model writes before and after its reasoning, such as <think> and </think>.
struct ReasoningMarkers {
  std::string opener;
  std::string closer;
  bool closer_is_token = false;  // The vocabulary has a token for it.
  std::string label;             // A word that follows the opener, as in <|channel>thought.

  bool operator==(const ReasoningMarkers&) const = default;
};

// One text, in which tags enclose the reasoning and the calls. The default passes all text through.
struct TaggedFormat {
  static TaggedFormat For(ToolCallStyle tool_style, std::vector<ReasoningMarkers> reasoning,
                          const Tokenizer& tokenizer);

  void Follow(const MarkedText& prompt, std::shared_ptr<const ToolSchemas> offered);
  std::vector<std::string> ReasoningDelimiters() const;
  std::unique_ptr<ReplyReader> NewReader(const std::vector<std::string>& stop_strings) const;

  ToolCallStyle tool_style = ToolCallStyle::kNone;  // kNone if the request has no tools.
  bool call_markers_are_tokens = false;             // The vocabulary has a token for each.
  std::shared_ptr<const ToolSchemas> tools;         // Set unless the style is kNone.
  std::vector<ReasoningMarkers> reasoning;          // The pairs that the model may use.
  std::optional<ReasoningMarkers> open_reasoning;   // The pair that the prompt ends inside.
  // A grammar holds the calls, so what lacks their opener was not checked, and is text.
  bool calls_are_constrained = false;
};

// gpt-oss's Harmony: a run of messages, each with a header that names its channel and recipient.
// <|start|>assistant<|channel|>commentary to=functions.name<|message|>{...}<|call|> is a call.
struct HarmonyFormat {
  static HarmonyFormat For(const Tokenizer& tokenizer);

  void Follow(const MarkedText& prompt, std::shared_ptr<const ToolSchemas> offered);
  std::vector<std::string> ReasoningDelimiters() const;
  std::unique_ptr<ReplyReader> NewReader(const std::vector<std::string>& stop_strings) const;

  bool markers_are_tokens = true;            // Then one that is spelled out is only text.
  std::shared_ptr<const ToolSchemas> tools;  // Null if the request has none.
  std::string open_header;  // What the prompt has of the first message, after its role.
};

// How to read the reply to a prompt. The default, for raw prompts, passes all text through.
using ReplyFormat = std::variant<TaggedFormat, HarmonyFormat>;

// A model's format, fitted to one request. `tools_json` is as in Conversation.
ReplyFormat FormatAfter(ReplyFormat format, const MarkedText& prompt,
                        const std::vector<std::string>& tools_json);

// The markers without which reasoning would run into the answer.
std::vector<std::string> ReasoningDelimitersOf(const ReplyFormat& format);

std::unique_ptr<ReplyReader> NewReplyReader(const ReplyFormat& format,
                                            const std::vector<std::string>& stop_strings);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_REPLY_FORMAT_H_
