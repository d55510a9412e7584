#include "coordinator/api/openai_request.h"

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "coordinator/api/json_input.h"
#include "coordinator/api/openai_constraints.h"
#include "coordinator/api/openai_conversation.h"
#include "coordinator/api/openai_reasoning.h"
#include "coordinator/api/openai_refusals.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

// A field under our name, or else under the one that another server gives it.
JsonField EitherName(const JsonField& body, const char* ours, const char* theirs,
                     CompletionRequest& request) {
  if (body[ours].present() || !body[theirs].present()) return body[ours];
  request.field_names[ours] = theirs;
  return body[theirs];
}

absl::Status ReadLogitBias(const JsonField& field, std::map<int32_t, float>& biases) {
  RETURN_IF_ERROR(field.CheckObject());
  for (const auto& entry : field.json().items()) {
    int32_t token;
    if (!absl::SimpleAtoi(entry.key(), &token)) return field.Error("its keys must be token ids");
    const JsonField bias(entry.value(), "logit_bias." + entry.key());
    RETURN_IF_ERROR(bias.Require(biases[token]));
  }
  return absl::OkStatus();
}

absl::Status ReadSampling(const JsonField& body, CompletionRequest& request) {
  SamplingChoices& sampling = request.options.sampling;
  RETURN_IF_ERROR(body["temperature"].Read(sampling.temperature));
  RETURN_IF_ERROR(body["top_p"].Read(sampling.top_p));
  RETURN_IF_ERROR(body["top_k"].Read(sampling.top_k));
  RETURN_IF_ERROR(body["min_p"].Read(sampling.min_p));
  RETURN_IF_ERROR(EitherName(body, "repetition_penalty", "repeat_penalty", request)
                      .Read(sampling.repetition_penalty));
  RETURN_IF_ERROR(body["presence_penalty"].Read(sampling.presence_penalty));
  RETURN_IF_ERROR(body["frequency_penalty"].Read(sampling.frequency_penalty));
  RETURN_IF_ERROR(body["repeat_last_n"].Read(sampling.penalty_window));
  bool samples = true;  // As `transformers` has it.
  RETURN_IF_ERROR(body["do_sample"].Read(samples));
  if (!samples) sampling.temperature = 0;
  const JsonField seed = EitherName(body, "seed", "random_seed", request);
  RETURN_IF_ERROR(seed.Read(sampling.seed));
  // How llama.cpp's clients ask for a random one.
  if (seed.present() && seed.json().get<double>() == -1) sampling.seed.reset();
  return absl::OkStatus();
}

// Of its names, the last here that is given counts. llama.cpp's clients send -1 for no limit, and
// Ollama's -2 too.
absl::Status ReadMaxTokens(const JsonField& body, CompletionRequest& request) {
  for (const char* name : {"n_predict", "num_predict", "max_new_tokens", "max_tokens",
                           "max_completion_tokens", "max_output_tokens"}) {
    if (!body[name].present() || body[name].json() == -1 || body[name].json() == -2) continue;
    RETURN_IF_ERROR(body[name].Read(request.options.max_tokens));
    request.field_names["max_tokens"] = name;
  }
  return absl::OkStatus();
}

absl::Status ReadStop(const JsonField& field, std::vector<std::string>& stop) {
  RETURN_IF_ERROR(field.json().is_string() ? field.Read(stop.emplace_back()) : field.Read(stop));
  std::erase(stop, "");  // What a form sends for an empty box.
  return absl::OkStatus();
}

absl::Status ReadPrediction(const JsonField& field, std::string& text) {
  if (!field.present()) return absl::OkStatus();
  RETURN_IF_ERROR(field.CheckObject());
  if (field["type"].json() != "content") return field["type"].Error(R"(must be "content")");
  const JsonField content = field["content"];
  if (!content.json().is_array()) return content.Require(text);
  ASSIGN_OR_RETURN(const std::vector<JsonField> parts, content.Objects(kMaxMessages));
  for (const JsonField& part : parts) {
    std::string piece;
    RETURN_IF_ERROR(part["text"].Require(piece));
    text += piece;
  }
  return absl::OkStatus();
}

absl::StatusOr<CompletionRequest> ReadCommonFields(const JsonField& body) {
  RETURN_IF_ERROR(RefuseUnsupported(body));
  CompletionRequest request;
  Request& options = request.options;
  RETURN_IF_ERROR(ReadSampling(body, request));
  RETURN_IF_ERROR(ReadLogitBias(body["logit_bias"], options.logit_bias));
  RETURN_IF_ERROR(body["cache_salt"].Read(options.cache_salt));
  RETURN_IF_ERROR(ReadStop(EitherName(body, "stop", "stop_sequences", request), options.stop));
  RETURN_IF_ERROR(body["ignore_eos"].Read(options.ignore_eos));
  RETURN_IF_ERROR(body["add_special_tokens"].Read(options.add_special_tokens));
  RETURN_IF_ERROR(body["n"].Read(options.n));
  RETURN_IF_ERROR(Refuse(body, {"best_of", std::to_string(options.n)}));
  RETURN_IF_ERROR(ReadMaxTokens(body, request));
  RETURN_IF_ERROR(ReadConstraints(body, request));
  RETURN_IF_ERROR(ReadPrediction(body["prediction"], options.prediction.emplace<std::string>()));
  RETURN_IF_ERROR(body["stream"].Read(request.stream));
  RETURN_IF_ERROR(body["stream_options"].CheckObject());
  RETURN_IF_ERROR(body["stream_options"]["include_usage"].Read(request.include_usage));
  return request;
}

absl::StatusOr<CompletionRequest::Prompt> ReadPrompt(const JsonField& field) {
  if (field.json().is_string()) return field.json().get<std::string>();
  if (!field.present()) return field.Error("is required");
  if (!field.json().is_array()) return field.Error("must be a string or a list of token ids");
  std::vector<int32_t> tokens;
  RETURN_IF_ERROR(field.Read(tokens));
  return tokens;
}

absl::Status ReadPrompts(const JsonField& field, CompletionRequest& request) {
  const Json& json = field.json();
  std::vector<JsonField> prompts = {field};
  if (json.is_array() && !json.empty() && !json.front().is_number()) {
    if (std::ssize(json) * std::max(request.options.n, 1) > kMaxChoices) {
      return field.Error(fmt::format("{} prompts with n = {} are over the limit of {} choices",
                                     json.size(), request.options.n, kMaxChoices));
    }
    ASSIGN_OR_RETURN(prompts, field.Elements());
  }
  for (const JsonField& prompt : prompts) {
    ASSIGN_OR_RETURN(request.prompts.emplace_back(), ReadPrompt(prompt));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<CompletionRequest> ReadChatRequest(const JsonField& body) {
  ASSIGN_OR_RETURN(std::vector<ChatMessage> messages, ReadMessages(body["messages"]));
  return ReadChatFields(body, std::move(messages));
}

absl::StatusOr<CompletionRequest> ReadChatFields(const JsonField& body,
                                                 std::vector<ChatMessage> messages) {
  ASSIGN_OR_RETURN(CompletionRequest request, ReadCommonFields(body));
  RETURN_IF_ERROR(Refuse(body, {"echo", "false"}));
  RETURN_IF_ERROR(Refuse(body, {"suffix", R"("")", "use /v1/completions"}));
  ASSIGN_OR_RETURN(Conversation conversation, ReadConversation(body, std::move(messages)));
  RETURN_IF_ERROR(ReadReasoning(body, conversation, request));
  request.prompts.emplace_back(std::move(conversation));
  request.options.parse_reply = true;
  request.field_names["template_arguments"] = "chat_template_kwargs";
  RETURN_IF_ERROR(body["parallel_tool_calls"].Read(request.parallel_tool_calls));
  RETURN_IF_ERROR(ReadChatConstraints(body, request));

  int top_logprobs = 0;
  RETURN_IF_ERROR(body["logprobs"].Read(request.logprobs));
  RETURN_IF_ERROR(body["top_logprobs"].Read(top_logprobs));
  if (request.logprobs) {
    request.options.top_logprobs = top_logprobs;
  } else if (top_logprobs != 0) {
    return body["top_logprobs"].Error("needs logprobs to be true");
  }
  return request;
}

absl::StatusOr<CompletionRequest> ReadTextRequest(const JsonField& body) {
  ASSIGN_OR_RETURN(CompletionRequest request, ReadCommonFields(body));
  RETURN_IF_ERROR(ReadPrompts(body["prompt"], request));
  RETURN_IF_ERROR(Refuse(body, {"tools", "[]", "use /v1/chat/completions"}));
  RETURN_IF_ERROR(ReadChatConstraints(body, request));
  RETURN_IF_ERROR(Refuse(body, {"continue_final_message", "false", "use /v1/chat/completions"}));
  Conversation unused;
  RETURN_IF_ERROR(ReadReasoning(body, unused, request));
  if (unused.think || !unused.reasoning_effort.empty()) {
    return FieldError(request.field_names[unused.think ? "think" : "reasoning_effort"],
                      "needs a template; use /v1/chat/completions");
  }
  Request& options = request.options;
  constexpr int kOpenAiDefaultMaxTokens = 16;
  if (!body.json().contains("max_tokens")) options.fallback_max_tokens = kOpenAiDefaultMaxTokens;

  // Clients that share code with the chat route send false here.
  if (body["logprobs"].json() != false)
    RETURN_IF_ERROR(body["logprobs"].Read(options.top_logprobs));
  request.logprobs = options.top_logprobs.has_value();
  request.field_names["top_logprobs"] = "logprobs";
  RETURN_IF_ERROR(body["echo"].Read(request.echo));
  options.prompt_logprobs = request.echo && (request.logprobs || options.max_tokens == 0);
  // NOLINTNEXTLINE(readability-container-size-empty): JSON's empty() is false for any string.
  if (body["suffix"].json() != "") RETURN_IF_ERROR(body["suffix"].Read(options.suffix));
  if (options.suffix && request.echo) return body["echo"].Error("cannot go with a suffix");
  // It is tokenised once for each prompt, which would multiply a request's size.
  if (options.suffix && request.prompts.size() > 1)
    return body["suffix"].Error("needs a single prompt");
  if (body["prediction"].present() && request.prompts.size() > 1)
    return body["prediction"].Error("needs a single prompt");
  return request;
}

absl::StatusOr<CompletionRequest> ReadFillInRequest(const JsonField& body) {
  RETURN_IF_ERROR(Refuse(body, {"echo", "false"}));
  ASSIGN_OR_RETURN(CompletionRequest request, ReadTextRequest(body));
  if (!request.options.suffix) request.options.suffix = "";
  request.options.fallback_max_tokens.reset();
  return request;
}

}  // namespace plimsoll
