#include "text/chat/chat.h"

#include <algorithm>
#include <string_view>

#include "base/status.h"
#include "fmt/format.h"
#include "text/chat/reasoning_effort.h"
#include "text/chat/repairs.h"
#include "text/jinja/json.h"
#include "text/jinja/print.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

// The template's text, but for the ways in which two publishers' templates spoil a conversation.
absl::StatusOr<MarkedText> RenderPrompt(const ChatTemplate& chat_template,
                                        const Conversation& conversation, absl::Time now) {
  if (chat_template.is_harmony()) {
    ASSIGN_OR_RETURN(const MarkedText text, chat_template.Render(FitToHarmony(conversation), now));
    return UnmaskChannels(text);
  }
  absl::StatusOr<MarkedText> text = chat_template.Render(conversation, now);
  if (!text.ok() || chat_template.tool_style() != ToolCallStyle::kGemma4) return text;
  return ReopenGemmaTurns(*text, conversation.add_generation_prompt);
}

// The prompt up to the end of the last message's content, which a mark finds in the template's
// text.
absl::StatusOr<MarkedText> RenderOpenTurn(const ChatTemplate& chat_template,
                                          Conversation conversation, absl::Time now) {
  constexpr std::string_view kMark = "plimsollcontinues";
  ChatMessage& last = conversation.messages.back();
  if (last.role != "assistant" || !last.tool_calls.empty()) {
    return InvalidArgument(
        "continue_final_message: the last message must be an assistant's, without tool calls");
  }
  // As in `transformers`, the space shows whether the template trims the content.
  last.content.append(kMark).append(" ");
  conversation.add_generation_prompt = false;
  ASSIGN_OR_RETURN(const MarkedText text, RenderPrompt(chat_template, conversation, now));
  const std::string_view whole = text.str();
  const size_t end = whole.rfind(kMark);
  if (end == std::string::npos) {
    return InvalidArgument("continue_final_message: the chat template leaves out the last message");
  }
  const bool is_trimmed = !whole.substr(end + kMark.size()).starts_with(' ');
  return text.Slice(0, is_trimmed ? TrimBlanksRight(whole.substr(0, end)).size() : end);
}

// What comes before the content that a reply is to continue. That decides how the reply is read.
MarkedText BeforeOpenContent(const MarkedText& prompt) {
  size_t size = prompt.size();
  while (size > 0 && prompt.AuthorOf(size - 1, 1) == Author::kUser) --size;
  return prompt.Slice(0, size);
}

// How many bytes at the start of `prompt` are the template's own `bos`, and white space before it.
size_t LeadingBosSize(const MarkedText& prompt, std::string_view bos) {
  const std::string_view text = prompt.str();
  size_t size = 0;
  while (!bos.empty()) {
    const std::string_view rest = TrimBlanksLeft(text.substr(size));
    const size_t end = text.size() - rest.size() + bos.size();
    if (!rest.starts_with(bos) || prompt.AuthorOf(size, end - size) != Author::kModel) break;
    size = end;
  }
  return size;
}

absl::StatusOr<std::vector<int32_t>> EncodeWithOneBos(const TextModel& model,
                                                      const MarkedText& text) {
  if (!model.chat_bos) return model.tokenizer.Encode(text);
  const size_t written = LeadingBosSize(text, model.tokenizer.Piece(*model.chat_bos));
  ASSIGN_OR_RETURN(std::vector<int32_t> tokens, model.tokenizer.Encode(text.Slice(written)));
  tokens.insert(tokens.begin(), *model.chat_bos);
  return tokens;
}

// The members of several JSON objects, of which later ones win. Empty text stands for none.
absl::StatusOr<std::string> MergedArguments(std::initializer_list<std::string_view> objects) {
  try {
    jinja::Dict merged;
    for (const std::string_view json : objects) {
      if (json.empty()) continue;
      const absl::StatusOr<jinja::Value> object = jinja::ParseJson(json);
      RETURN_IF_ERROR(WithContext(object.status(), "template_arguments"));
      for (const auto& [name, value] : object->dict().entries()) merged.Set(name, value);
    }
    return jinja::ToJson(jinja::Value(std::move(merged))).str();
  } catch (const jinja::Error& error) {
    return InvalidArgument("template_arguments: {}", error.message);
  }
}

// The template arguments that turn thinking on or off.
absl::StatusOr<std::string> ThinkingArguments(const TextModel& model, bool think) {
  const ChatTemplate& chat_template = *model.chat_template;
  if (const std::string_view name = chat_template.thinking_switch(); !name.empty()) {
    return fmt::format(R"({{"{}": {}}})", name, think);
  }
  if (think == model.template_reasons) return "";
  return InvalidArgument("think: the chat template has no switch that turns reasoning {}",
                         think ? "on" : "off");
}

// The template arguments that come nearest to an effort.
absl::StatusOr<std::string> EffortArguments(const ChatTemplate& chat_template,
                                            std::string_view effort) {
  if (std::ranges::count(kReasoningEfforts, effort) == 0) {
    return InvalidArgument("reasoning_effort: must be one of {}",
                           fmt::join(kReasoningEfforts, ", "));
  }
  std::vector<std::string> members;
  if (const std::string_view name = chat_template.thinking_switch(); !name.empty()) {
    members.push_back(fmt::format(R"("{}": {})", name, effort != "none"));
  }
  if (const auto& offered = chat_template.reasoning_efforts(); !offered.empty()) {
    members.push_back(fmt::format(R"("reasoning_effort": "{}")", NearestEffort(effort, offered)));
  }
  return fmt::format("{{{}}}", fmt::join(members, ", "));
}

}  // namespace

absl::StatusOr<Conversation> ApplyDefaults(Conversation conversation, const TextModel& model) {
  if (!model.chat_template) return conversation;
  const RequestDefaults& defaults = model.defaults;
  std::string effort, thinking;
  if (!conversation.reasoning_effort.empty()) {
    ASSIGN_OR_RETURN(effort, EffortArguments(*model.chat_template, conversation.reasoning_effort));
  }
  if (conversation.think) {
    ASSIGN_OR_RETURN(thinking, ThinkingArguments(model, *conversation.think));
  }
  std::string& arguments = conversation.template_arguments_json;
  if (!effort.empty() || !thinking.empty() || !defaults.template_arguments_json.empty()) {
    ASSIGN_OR_RETURN(arguments, MergedArguments({defaults.template_arguments_json, effort, thinking,
                                                 arguments}));
  }
  std::vector<ChatMessage>& messages = conversation.messages;
  messages.insert(std::ranges::find_if_not(messages, IsSystemMessage), defaults.examples.begin(),
                  defaults.examples.end());
  if (!defaults.system.value_or("").empty() && std::ranges::none_of(messages, IsSystemMessage)) {
    messages.insert(messages.begin(), {.role = "system", .content = *defaults.system});
  }
  return conversation;
}

absl::StatusOr<ChatPrompt> EncodeChat(const TextModel& model, const Conversation& conversation,
                                      absl::Time now) {
  if (!model.chat_template) {
    return InvalidArgument(
        "this model has no chat template; send a raw prompt (--raw, or /v1/completions), or give "
        "a template with --chat-template FILE");
  }
  if (conversation.messages.empty()) return InvalidArgument("messages is empty");
  const bool continues = conversation.continue_final_message;
  ASSIGN_OR_RETURN(const MarkedText text,
                   continues ? RenderOpenTurn(*model.chat_template, conversation, now)
                             : RenderPrompt(*model.chat_template, conversation, now));
  const std::vector<std::string>& tools = conversation.tools_json;
  ChatPrompt prompt{.reply_format =
                        continues ? FormatAfter(model.reply_format, BeforeOpenContent(text), tools)
                                  : FormatAfter(model.reply_format, text, tools)};
  ASSIGN_OR_RETURN(prompt.tokens, EncodeWithOneBos(model, text));
  return prompt;
}

}  // namespace plimsoll
