// Input: a chat template, a zero byte, its arguments as JSON, a zero byte, and a user's message.
#include <string>

#include "tests/fuzz/fuzzer.h"
#include "text/chat/chat_template.h"
#include "text/utf8.h"

namespace plimsoll {

void Fuzz(std::string_view input) {
  const ChatTemplate chat_template(
      {.text = std::string(TakePart(input)),
       .special_tokens = {{"bos_token", "<s>"}, {"eos_token", "</s>"}}});
  const Conversation conversation = {
      .messages = {{.role = "system", .content = "Be brief."},
                   {.role = "user", .content = "Is it cold in Tromsø?"},
                   {.role = "assistant",
                    .tool_calls = {{"call12345", "weather", R"({"city": "Tromsø"})"}}},
                   {.role = "tool", .content = "-3", .tool_call_id = "call12345"},
                   {.role = "assistant", .content = "Yes."},
                   {.role = "user", .content = std::string(input.substr(input.find('\0') + 1))}},
      .tools_json = {R"({"type": "function", "function": {"name": "weather", "description": "Now",
          "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}})"},
      .template_arguments_json = std::string(TakePart(input))};
  const absl::StatusOr<MarkedText> text = chat_template.Render(conversation, absl::UnixEpoch());
  if (Accepted(text)) Require(CheckUtf8(text->str()).ok(), "a prompt is UTF-8");
}

}  // namespace plimsoll
