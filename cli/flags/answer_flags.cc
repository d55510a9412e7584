#include "cli/flags/answer_flags.h"

#include <limits>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "base/log.h"
#include "text/chat/chat.h"
#include "text/jinja/json.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

struct RealNumber {
  float lowest;
  float highest;
  float example;

  absl::StatusOr<float> operator()(const std::string& text) const {
    float number = 0;
    if (absl::SimpleAtof(text, &number) && number >= lowest && number <= highest) return number;
    return InvalidArgument("'{}' is not a number from {} to {}, such as {}", text, lowest, highest,
                           example);
  }
};

absl::StatusOr<std::string> ParseSystemMessage(const std::string& text) {
  RETURN_IF_ERROR(CheckUtf8(text));
  return text;
}

absl::StatusOr<std::string> ParseTemplateArguments(const std::string& text) {
  const absl::StatusOr<jinja::Value> value = jinja::ParseJson(text);
  if (value.ok() && value->is_dict()) return text;
  return InvalidArgument(R"('{}' is not a JSON object, such as {{"enable_thinking": false}})",
                         text);
}

absl::Status TryChat(const TextModel& text) {
  ASSIGN_OR_RETURN(const Conversation conversation,
                   ApplyDefaults({.messages = {{.role = "user", .content = "Hello"}}}, text));
  return EncodeChat(text, conversation, absl::Now()).status();
}

}  // namespace

std::vector<FlagSpec> AnswerFlags() {
  return {
      {"system", "TEXT", "The system message, for a chat that has none"},
      {"chat-template-kwargs", "JSON",
       R"(Variables for the chat template, such as {"enable_thinking": false})"},
      {"max-tokens", "N", "The most tokens in an answer (until the context is full)"},
      {"temperature", "T",
       "0 always takes the likeliest token (the model's; 0.8 if no sampling is set)"},
      {"top-k", "N",
       "Sample among this many tokens; 0 means all (the model's; 40 if no sampling is set)"},
      {"top-p", "P",
       "Sample among tokens that add up to this (the model's; 0.95 if no sampling is set)"},
      {"min-p", "P",
       "Leave out tokens below this share of the best (the model's; 0.05 if no sampling is set)"},
      {"repetition-penalty", "X", "Above 1, discourages repeated tokens (the model's own, or 1)"},
      {"presence-penalty", "X", "Taken from the logit of each token already in the answer (0)"},
      {"frequency-penalty", "X", "The same, once for each time that it is there (0)"},
      {"seed", "N", "Makes sampling repeatable"},
  };
}

absl::StatusOr<RequestDefaults> ReadAnswerFlags(const Flags& flags) {
  constexpr int kMost = std::numeric_limits<int>::max();
  RequestDefaults answer;
  SamplingChoices& sampling = answer.sampling;
  RETURN_IF_ERROR(flags.Read("system", ParseSystemMessage, answer.system));
  RETURN_IF_ERROR(
      flags.Read("chat-template-kwargs", ParseTemplateArguments, answer.template_arguments_json));
  RETURN_IF_ERROR(flags.Read("max-tokens", WholeNumber{1, kMost}, answer.max_tokens));
  RETURN_IF_ERROR(flags.Read("temperature", RealNumber{0, 100, 0.7f}, sampling.temperature));
  RETURN_IF_ERROR(flags.Read("top-k", WholeNumber{-1, kMost}, sampling.top_k));
  RETURN_IF_ERROR(flags.Read("top-p", RealNumber{0, 1, 0.9f}, sampling.top_p));
  RETURN_IF_ERROR(flags.Read("min-p", RealNumber{0, 1, 0.05f}, sampling.min_p));
  RETURN_IF_ERROR(
      flags.Read("repetition-penalty", RealNumber{0.01f, 100, 1.1f}, sampling.repetition_penalty));
  const RealNumber penalty{-2, 2, 0.5f};
  RETURN_IF_ERROR(flags.Read("presence-penalty", penalty, sampling.presence_penalty));
  RETURN_IF_ERROR(flags.Read("frequency-penalty", penalty, sampling.frequency_penalty));
  RETURN_IF_ERROR(flags.Read("seed", ParseSeed, sampling.seed));
  return answer;
}

absl::Status SetServerDefaults(const RequestDefaults& defaults, TextModel& text) {
  const bool concerns_chat = defaults.system || !defaults.template_arguments_json.empty();
  const bool could_chat = concerns_chat && TryChat(text).ok();
  text.defaults = defaults.Or(text.defaults);
  if (concerns_chat && !text.chat_template) {
    LogWarning(
        "this model has no chat template, so --system and --chat-template-kwargs are unused");
  }
  return could_chat
             ? WithContext(TryChat(text), "with --system and --chat-template-kwargs as given")
             : absl::OkStatus();
}

}  // namespace plimsoll
