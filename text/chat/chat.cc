#include "text/chat/chat.h"

#include <string_view>

#include "base/status.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

// Only the template's own <think> counts: a user's message may end in one too.
bool EndsInOpenThink(const MarkedText& prompt) {
  const std::string_view trimmed = TrimBlanksRight(prompt.str());
  return trimmed.ends_with(kThinkOpen) &&
         prompt.AuthorOf(trimmed.size() - kThinkOpen.size(), kThinkOpen.size()) == Author::kModel;
}

}  // namespace

absl::StatusOr<ChatPrompt> EncodeChat(const TextModel& model, const Conversation& conversation,
                                      absl::Time now) {
  if (!model.chat_template) {
    return InvalidArgument(
        "this model has no chat template; send a raw prompt (--raw, or /v1/completions), or give "
        "a template with --chat-template FILE");
  }
  if (conversation.messages.empty()) return InvalidArgument("messages is empty");
  ASSIGN_OR_RETURN(const MarkedText text, model.chat_template->Render(conversation, now));
  ChatPrompt prompt;
  ASSIGN_OR_RETURN(prompt.tokens, model.tokenizer.Encode(text));
  ReplyFormat& format = prompt.reply_format;
  format.parse_reasoning = true;
  format.starts_in_reasoning = EndsInOpenThink(text);
  if (!conversation.tools_json.empty()) format.tool_style = model.chat_template->tool_style();
  if (format.tool_style == ToolCallStyle::kQwenXml) format.tools_json = conversation.tools_json;
  return prompt;
}

}  // namespace plimsoll
