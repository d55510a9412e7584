#include "coordinator/generation/job_builder.h"

#include <map>
#include <utility>

#include "absl/random/random.h"
#include "absl/time/clock.h"
#include "base/bounds.h"
#include "base/status.h"
#include "coordinator/generation/job_owner.h"
#include "text/fill_in.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

template <typename T>
absl::Status CheckRange(std::string_view field, T value, T lowest, T highest) {
  const std::optional<std::string> problem = OutOfBounds(value, lowest, highest);
  return problem ? FieldError(field, *problem) : absl::OkStatus();
}

absl::Status CheckCount(std::string_view field, size_t count, size_t limit, const char* things) {
  if (count <= limit) return absl::OkStatus();
  return FieldError(field, fmt::format("has {} {}, and the limit is {}", count, things, limit));
}

absl::Status CheckToken(std::string_view field, int32_t token, int vocab) {
  if (token >= 0 && token < vocab) return absl::OkStatus();
  return FieldError(field, fmt::format("{} is not a token; ids are 0 to {}", token, vocab - 1));
}

// llama.cpp's settings. Sampling from the whole distribution makes a small model answer wrongly,
// so these apply when nobody has chosen. One who has gets just what they chose.
constexpr SamplingChoices kUsualSampling = {
    .temperature = 0.8f, .top_k = 40, .top_p = 0.95f, .min_p = 0.05f};

SamplingChoices SamplingOf(const Request& request, const RequestDefaults& defaults) {
  const SamplingChoices chosen = request.sampling.Or(defaults.sampling);
  const bool names_any = chosen.temperature || chosen.top_k || chosen.top_p || chosen.min_p;
  return names_any ? chosen : chosen.Or(kUsualSampling);
}

absl::StatusOr<SampleSettings> SettingsOf(const Request& request, const SamplingChoices& chosen) {
  thread_local absl::BitGen random;
  SampleSettings settings{
      .seed = chosen.seed.value_or(absl::Uniform<uint64_t>(random)),
      .temperature = chosen.temperature.value_or(1),
      .top_k = chosen.top_k.value_or(0),
      .top_p = chosen.top_p.value_or(1),
      .min_p = chosen.min_p.value_or(0),
      .repetition_penalty = chosen.repetition_penalty.value_or(1),
      .presence_penalty = chosen.presence_penalty.value_or(0),
      .frequency_penalty = chosen.frequency_penalty.value_or(0),
      .top_logprobs = request.top_logprobs.value_or(request.prompt_logprobs ? 0 : -1),
  };
  RETURN_IF_ERROR(CheckRange("repeat_last_n", chosen.penalty_window.value_or(0), -1, kUnbounded));
  RETURN_IF_ERROR(CheckRange("temperature", settings.temperature, 0.f, 100.f));
  RETURN_IF_ERROR(CheckRange("top_k", settings.top_k, -1, kUnbounded));
  RETURN_IF_ERROR(CheckRange("top_p", settings.top_p, 0.f, 1.f));
  RETURN_IF_ERROR(CheckRange("min_p", settings.min_p, 0.f, 1.f));
  RETURN_IF_ERROR(CheckRange("repetition_penalty", settings.repetition_penalty, 0.01f, 100.f));
  RETURN_IF_ERROR(CheckRange("presence_penalty", settings.presence_penalty, -2.f, 2.f));
  RETURN_IF_ERROR(CheckRange("frequency_penalty", settings.frequency_penalty, -2.f, 2.f));
  RETURN_IF_ERROR(CheckRange("top_logprobs", request.top_logprobs.value_or(0), 0, kMaxTopLogprobs));
  if (settings.top_k == -1) settings.top_k = 0;  // How vLLM's clients turn it off.
  // Both leave only the likeliest token, and dividing by so small a temperature could overflow.
  if (settings.temperature < 1e-4f || settings.top_p == 0) settings.temperature = 0;
  if (chosen.penalty_window == 0) {
    settings.repetition_penalty = 1;
    settings.presence_penalty = settings.frequency_penalty = 0;
  }
  return settings;
}

absl::StatusOr<std::vector<LogitBias>> BiasesOf(const Request& request, const TextModel& text,
                                                int vocab) {
  constexpr float kSuppressingBias = -1e4f;  // Finite, and far past any logit.
  std::map<int32_t, float> by_token = request.logit_bias;
  RETURN_IF_ERROR(CheckCount("logit_bias", by_token.size(), kMaxLogitBiases, "entries"));
  for (const auto& [token, bias] : by_token) {
    RETURN_IF_ERROR(CheckToken("logit_bias", token, vocab));
    RETURN_IF_ERROR(CheckRange("logit_bias", bias, -100.f, 100.f));
  }
  for (const int32_t token : text.suppressed_tokens) {
    if (token < vocab) by_token[token] = kSuppressingBias;
  }
  RETURN_IF_ERROR(CheckCount("logit_bias", by_token.size(), kMaxLogitBiases,
                             "entries with the tokens that the model suppresses"));
  std::vector<LogitBias> biases;
  biases.reserve(by_token.size());
  for (const auto& [token, bias] : by_token) biases.push_back({token, bias});
  return biases;
}

// An error about one part of a conversation starts with that part's name. Any other is the
// template's: the fault of its arguments if it renders without them, or else of the messages.
absl::Status BlameField(const absl::Status& status, const TextModel& text,
                        Conversation conversation) {
  const std::string message(Message(status));
  const size_t colon = message.find(": ");
  for (const std::string_view part : {"messages[", "tools[", "template_arguments", "think",
                                      "reasoning_effort", "continue_final_message"}) {
    if (message.starts_with(part) && colon != std::string::npos) {
      return FieldError(message.substr(0, colon), message.substr(colon + 2));
    }
  }
  const bool had_arguments = !std::exchange(conversation.template_arguments_json, {}).empty();
  const bool renders_without = had_arguments && text.chat_template &&
                               text.chat_template->Render(conversation, absl::Now()).ok();
  return FieldError(renders_without ? "template_arguments" : "messages", message);
}

// Renders the conversation with a made-up tool in place of its own, and looks for that one's name.
absl::Status CheckToolsAreShown(const ChatTemplate& chat_template, Conversation conversation) {
  constexpr std::string_view kName = "plimsollprobe";
  conversation.tools_json = {
      fmt::format(R"({{"type": "function", "function": {{"name": "{}", "description": "", )"
                  R"("parameters": {{"type": "object", "properties": {{}}}}}}}})",
                  kName)};
  const absl::StatusOr<MarkedText> prompt = chat_template.Render(conversation, absl::Now());
  if (!prompt.ok() || prompt->str().find(kName) != std::string::npos) return absl::OkStatus();
  return FieldError("tools",
                    "the chat template does not show tools to the model; serve with a "
                    "--chat-template that does, or leave them out, as tool_choice: \"none\" does");
}

// Such a call would reach the client as content, and its agent would take that for the answer.
absl::Status CheckCallsAreRead(const ChatTemplate& chat_template) {
  if (chat_template.is_harmony() || chat_template.tool_style() != ToolCallStyle::kNone)
    return absl::OkStatus();
  return FieldError(
      "tools",
      "the chat template asks for calls in a style that cannot be read; serve with a "
      "--chat-template in the style of Hermes, Qwen, Llama 3, Mistral, Gemma 4 or gpt-oss, "
      "or leave the tools out, as tool_choice: \"none\" does");
}

absl::StatusOr<ChatPrompt> EncodeConversation(const Conversation& given, const TextModel& text,
                                              bool has_no_budget) {
  if (given.messages.empty()) return FieldError("messages", "is empty");
  RETURN_IF_ERROR(CheckCount("messages", given.messages.size(), kMaxMessages, "items"));
  RETURN_IF_ERROR(CheckCount("tools", given.tools_json.size(), kMaxTools, "items"));
  Conversation asked = given;
  // The template's own way not to reason is better than reasoning that is closed at once.
  if (has_no_budget && !asked.think && text.chat_template &&
      !text.chat_template->thinking_switch().empty()) {
    asked.think = false;
  }
  absl::StatusOr<Conversation> conversation = ApplyDefaults(std::move(asked), text);
  if (!conversation.ok()) return BlameField(conversation.status(), text, given);
  absl::StatusOr<ChatPrompt> chat = EncodeChat(text, *conversation, absl::Now());
  if (!chat.ok()) return BlameField(chat.status(), text, *std::move(conversation));
  if (!given.tools_json.empty()) {
    RETURN_IF_ERROR(CheckToolsAreShown(*text.chat_template, *std::move(conversation)));
    RETURN_IF_ERROR(CheckCallsAreRead(*text.chat_template));
  }
  return chat;
}

absl::StatusOr<std::vector<int32_t>> EndTokensOf(const Request& request, const TextModel& text,
                                                 int vocab) {
  std::vector<int32_t> tokens = request.stop_token_ids;
  RETURN_IF_ERROR(CheckCount("stop_token_ids", tokens.size(), kMaxStopTokens, "items"));
  for (const int32_t token : tokens) RETURN_IF_ERROR(CheckToken("stop_token_ids", token, vocab));
  if (!request.ignore_eos)
    tokens.insert(tokens.end(), text.end_tokens.begin(), text.end_tokens.end());
  std::ranges::sort(tokens);
  return tokens;
}

void StartWithBos(const Tokenizer& tokenizer, std::vector<int32_t>& tokens) {
  const std::optional<int32_t> bos = tokenizer.bos();
  if (bos && (tokens.empty() || tokens.front() != *bos)) tokens.insert(tokens.begin(), *bos);
}

absl::StatusOr<std::vector<int32_t>> EncodeRawPrompt(const std::string& raw, const Request& request,
                                                     const Tokenizer& tokenizer) {
  const bool add_special = request.add_special_tokens.value_or(true);
  absl::StatusOr<std::vector<int32_t>> tokens =
      request.suffix ? EncodeFillIn(tokenizer, raw, *request.suffix)
                     : tokenizer.Encode(raw, {.add_special = add_special});
  if (!tokens.ok())
    return FieldError(absl::IsUnimplemented(tokens.status()) ? "suffix" : "prompt",
                      Message(tokens.status()));
  if (request.suffix && add_special) StartWithBos(tokenizer, *tokens);
  return tokens;
}

absl::Status EncodePrompt(const Request& request, const TextModel& text, int vocab,
                          PreparedJob& prepared) {
  Job& job = prepared.job;
  if (const auto* conversation = std::get_if<Conversation>(&request.prompt)) {
    job.prompt_field = "messages";
    ASSIGN_OR_RETURN(ChatPrompt chat,
                     EncodeConversation(*conversation, text, request.reasoning_budget == 0));
    job.prompt = std::move(chat.tokens);
    if (request.add_special_tokens.value_or(false)) StartWithBos(text.tokenizer, job.prompt);
    job.caching.follows_tool = conversation->messages.back().role == "tool";
    prepared.reply_format = std::move(chat.reply_format);
  } else if (const auto* raw = std::get_if<std::string>(&request.prompt)) {
    ASSIGN_OR_RETURN(job.prompt, EncodeRawPrompt(*raw, request, text.tokenizer));
  } else if (request.suffix) {
    return FieldError("suffix", "needs a prompt of text, not of token ids");
  } else {
    job.prompt = std::get<std::vector<int32_t>>(request.prompt);
  }
  if (job.prompt.empty()) return FieldError(job.prompt_field, "has no tokens");
  for (const int32_t token : job.prompt)
    RETURN_IF_ERROR(CheckToken(job.prompt_field, token, vocab));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int32_t>> EncodePrediction(const Request& request,
                                                      const Tokenizer& tokenizer, int vocab) {
  std::vector<int32_t> tokens;
  if (const auto* text = std::get_if<std::string>(&request.prediction)) {
    if (text->empty()) return tokens;
    size_t size = std::min<size_t>(text->size(), kMaxPredictionBytes);
    while (size > 0 && size < text->size() && IsContinuationByte((*text)[size])) --size;
    auto encoded =
        tokenizer.Encode(std::string_view(*text).substr(0, size), {.add_special = false});
    if (!encoded.ok()) return FieldError("prediction", Message(encoded.status()));
    tokens = *std::move(encoded);
  } else {
    tokens = std::get<std::vector<int32_t>>(request.prediction);
  }
  tokens.resize(std::min<size_t>(tokens.size(), kMaxPredictionTokens));
  tokens.shrink_to_fit();
  for (const int32_t token : tokens) RETURN_IF_ERROR(CheckToken("prediction", token, vocab));
  return tokens;
}

}  // namespace

absl::StatusOr<PreparedJob> BuildJob(const Request& request, const TextModel& text, int vocab) {
  PreparedJob prepared;
  Job& job = prepared.job;
  job.request_id = request.id;
  job.choices = request.n;
  job.max_tokens = MaxTokensOf(request, text.defaults).value_or(kUnbounded);
  SetOwner(request.account.get(), request.cache_salt, job);
  job.score_prompt = request.prompt_logprobs;
  ASSIGN_OR_RETURN(job.end_tokens, EndTokensOf(request, text, vocab));
  RETURN_IF_ERROR(CheckRange("n", job.choices, 1, kMaxChoices));
  RETURN_IF_ERROR(CheckRange("max_tokens", job.max_tokens, job.score_prompt ? 0 : 1, kUnbounded));
  RETURN_IF_ERROR(CheckRange("min_tokens", request.min_tokens, 0, job.max_tokens));
  RETURN_IF_ERROR(
      CheckRange("reasoning_budget", request.reasoning_budget.value_or(0), 0, kUnbounded));
  RETURN_IF_ERROR(CheckCount("stop", request.stop.size(), kMaxStopStrings, "strings"));
  for (const std::string& stop : request.stop) {
    RETURN_IF_ERROR(CheckCount("stop", stop.size(), kMaxStopStringBytes, "bytes in one string"));
  }
  const SamplingChoices sampling = SamplingOf(request, text.defaults);
  ASSIGN_OR_RETURN(job.settings, SettingsOf(request, sampling));
  job.penalty_window = std::max(sampling.penalty_window.value_or(0), 0);
  ASSIGN_OR_RETURN(job.biases, BiasesOf(request, text, vocab));

  if (request.reasoning_budget && !std::holds_alternative<Conversation>(request.prompt)) {
    return FieldError("reasoning_budget", "needs messages, since a raw prompt has no reasoning");
  }
  RETURN_IF_ERROR(EncodePrompt(request, text, vocab, prepared));
  ASSIGN_OR_RETURN(job.prediction, EncodePrediction(request, text.tokenizer, vocab));
  if (job.max_tokens == 0 && job.prompt.size() == 1) {
    return FieldError("max_tokens", "is 0, and a prompt of one token has nothing to score");
  }
  return prepared;
}

}  // namespace plimsoll
