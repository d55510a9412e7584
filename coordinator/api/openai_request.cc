#include "coordinator/api/openai_request.h"

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "coordinator/api/json_input.h"
#include "coordinator/api/openai_constraints.h"
#include "coordinator/api/openai_conversation.h"
#include "coordinator/api/openai_refusals.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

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

absl::Status ReadSampling(const JsonField& body, SamplingChoices& sampling) {
  RETURN_IF_ERROR(body["temperature"].Read(sampling.temperature));
  RETURN_IF_ERROR(body["top_p"].Read(sampling.top_p));
  RETURN_IF_ERROR(body["top_k"].Read(sampling.top_k));
  RETURN_IF_ERROR(body["min_p"].Read(sampling.min_p));
  RETURN_IF_ERROR(body["repetition_penalty"].Read(sampling.repetition_penalty));
  RETURN_IF_ERROR(body["presence_penalty"].Read(sampling.presence_penalty));
  RETURN_IF_ERROR(body["frequency_penalty"].Read(sampling.frequency_penalty));
  RETURN_IF_ERROR(body["repeat_last_n"].Read(sampling.penalty_window));
  const JsonField seed = body["seed"];
  RETURN_IF_ERROR(seed.Read(sampling.seed));
  // How llama.cpp's clients ask for a random one.
  if (seed.present() && seed.json().get<double>() == -1) sampling.seed.reset();
  return absl::OkStatus();
}

// Of its names, the newest that is given counts. llama.cpp's clients send -1 for no limit.
absl::Status ReadMaxTokens(const JsonField& body, CompletionRequest& request) {
  for (const char* name : {"max_tokens", "max_completion_tokens", "max_output_tokens"}) {
    if (!body[name].present() || body[name].json() == -1) continue;
    RETURN_IF_ERROR(body[name].Read(request.options.max_tokens));
    request.field_names["max_tokens"] = name;
  }
  return absl::OkStatus();
}

// The ways in which clients turn reasoning on or off.
absl::StatusOr<std::optional<bool>> ReadThink(const JsonField& body, CompletionRequest& request) {
  struct Switch {
    const char* name;
    Json off, on;
  };
  const Switch switches[] = {
      {"think", false, true},
      {"thinking", {{"type", "disabled"}}, {{"type", "enabled"}}},
      {"reasoning_effort", "none"},
  };
  std::optional<bool> think;
  for (const auto& [name, off, on] : switches) {
    const JsonField field = body[name];
    if (!field.present()) continue;
    if (field.json() != off && field.json() != on) {
      return field.Error(
          fmt::format("is not supported other than as {}{}; reasoning_budget limits the reasoning",
                      WriteJson(off), on.is_null() ? "" : " or " + WriteJson(on)));
    }
    if (think == (field.json() == off)) {
      return field.Error(fmt::format("contradicts {}", request.field_names["think"]));
    }
    think = field.json() == on;
    request.field_names["think"] = name;
  }
  return think;
}

absl::Status ReadStop(const JsonField& field, std::vector<std::string>& stop) {
  RETURN_IF_ERROR(field.json().is_string() ? field.Read(stop.emplace_back()) : field.Read(stop));
  std::erase(stop, "");  // What a form sends for an empty box.
  return absl::OkStatus();
}

absl::StatusOr<CompletionRequest> ReadCommonFields(const JsonField& body) {
  RETURN_IF_ERROR(RefuseUnsupported(body));
  CompletionRequest request;
  Request& options = request.options;
  RETURN_IF_ERROR(ReadSampling(body, options.sampling));
  RETURN_IF_ERROR(ReadLogitBias(body["logit_bias"], options.logit_bias));
  RETURN_IF_ERROR(body["cache_salt"].Read(options.cache_salt));
  RETURN_IF_ERROR(ReadStop(body["stop"], options.stop));
  RETURN_IF_ERROR(body["ignore_eos"].Read(options.ignore_eos));
  RETURN_IF_ERROR(body["n"].Read(options.n));
  RETURN_IF_ERROR(Refuse(body, {"best_of", std::to_string(options.n)}));
  RETURN_IF_ERROR(ReadMaxTokens(body, request));
  RETURN_IF_ERROR(ReadConstraints(body, request));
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

absl::StatusOr<CompletionRequest> ParseChatRequest(std::string_view body_text) {
  ASSIGN_OR_RETURN(const Json json, ParseJsonObject(body_text, /*field=*/""));
  const JsonField body(json);
  ASSIGN_OR_RETURN(CompletionRequest request, ReadCommonFields(body));
  RETURN_IF_ERROR(Refuse(body, {"echo", "false"}));
  ASSIGN_OR_RETURN(Conversation conversation, ReadConversation(body));
  ASSIGN_OR_RETURN(conversation.think, ReadThink(body, request));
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

absl::StatusOr<CompletionRequest> ParseTextRequest(std::string_view body_text) {
  ASSIGN_OR_RETURN(const Json json, ParseJsonObject(body_text, /*field=*/""));
  const JsonField body(json);
  ASSIGN_OR_RETURN(CompletionRequest request, ReadCommonFields(body));
  RETURN_IF_ERROR(ReadPrompts(body["prompt"], request));
  RETURN_IF_ERROR(Refuse(body, {"tools", "[]", "use /v1/chat/completions"}));
  RETURN_IF_ERROR(ReadChatConstraints(body, request));
  ASSIGN_OR_RETURN(const std::optional<bool> think, ReadThink(body, request));
  if (think) {
    return body[request.field_names["think"]].Error("needs a template; use /v1/chat/completions");
  }
  Request& options = request.options;
  constexpr int kOpenAiDefaultMaxTokens = 16;
  if (!json.contains("max_tokens")) options.fallback_max_tokens = kOpenAiDefaultMaxTokens;

  // Clients that share code with the chat route send false here.
  if (body["logprobs"].json() != false)
    RETURN_IF_ERROR(body["logprobs"].Read(options.top_logprobs));
  request.logprobs = options.top_logprobs.has_value();
  request.field_names["top_logprobs"] = "logprobs";
  RETURN_IF_ERROR(body["echo"].Read(request.echo));
  options.prompt_logprobs = request.echo && (request.logprobs || options.max_tokens == 0);
  return request;
}

}  // namespace plimsoll
