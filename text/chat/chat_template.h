#ifndef PLIMSOLL_TEXT_CHAT_CHAT_TEMPLATE_H_
#define PLIMSOLL_TEXT_CHAT_CHAT_TEMPLATE_H_

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "text/conversation.h"
#include "text/marked_text.h"
#include "text/reply/reply_format.h"

namespace plimsoll {

namespace jinja {
class Template;
}

// A model's Jinja template, given the variables that `transformers` gives it. Immutable, so safe
// to share between threads; cheap to copy.
class ChatTemplate {
 public:
  struct Source {
    std::string text;
    std::string tool_use_text;  // If not empty, serves the conversations that have tools.
    std::map<std::string, std::string> special_tokens;  // "bos_token" to "<s>", and so on.
  };

  // Text that does not parse is reported by status() and Render(), so that raw prompts still work.
  explicit ChatTemplate(const Source& source);

  const absl::Status& status() const { return plain_.status(); }

  // InvalidArgument if the conversation is malformed, or the template refuses it or passes a limit.
  absl::StatusOr<MarkedText> Render(const Conversation& conversation, absl::Time now) const;

  // Whether replies come as gpt-oss's messages, and not as text with tags.
  bool is_harmony() const { return is_harmony_; }

  // How the template tells the model to tag its calls; kNone if in no way that TaggedFormat reads.
  ToolCallStyle tool_style() const { return tool_style_; }

  // The variable that turns reasoning on and off, such as enable_thinking. Empty if there is none.
  std::string_view thinking_switch() const { return thinking_switch_; }

  // The values of its variable `reasoning_effort`, from least to most. Empty if there is none.
  const std::vector<std::string_view>& reasoning_efforts() const { return reasoning_efforts_; }

 private:
  bool ShowsLaterSystemMessages() const;
  absl::StatusOr<MarkedText> RenderTurns(const Conversation& conversation, absl::Time now) const;

  absl::StatusOr<std::shared_ptr<const jinja::Template>> plain_;
  absl::StatusOr<std::shared_ptr<const jinja::Template>> with_tools_;
  std::map<std::string, std::string> special_tokens_;
  ToolCallStyle tool_style_;
  bool knows_developer_;       // Otherwise that role is passed as "system".
  bool takes_thinking_parts_;  // A past turn's reasoning is a part of its content, as for Mistral.
  bool is_harmony_;
  std::string_view thinking_switch_;
  std::vector<std::string_view> reasoning_efforts_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_CHAT_CHAT_TEMPLATE_H_
