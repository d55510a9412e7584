#include "coordinator/api/openai_request.h"

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "coordinator/api/json_input.h"
#include "coordinator/api/openai_conversation.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

// A parameter, OpenAI's or another server's, that would change the answer and is not supported.
struct Refusal {
  std::string_view name;
  std::string_view harmless_json;  // The value that asks for nothing, besides null.
  std::string_view advice;
};

constexpr std::string_view kNoConstraints = "output cannot be constrained";

constexpr Refusal kRefusals[] = {
    {"response_format", R"({"type":"text"})", kNoConstraints},
    {"functions", "[]", "use tools"},
    {"function_call", R"("none")", "use tools"},
    {"modalities", R"(["text"])"},
    {"audio"},
    {"reasoning_effort", "", R"(try "chat_template_kwargs": {"enable_thinking": false})"},
    {"verbosity", R"("medium")"},
    {"web_search_options"},
    {"suffix", R"("")"},
    // vLLM's.
    {"add_special_tokens"},
    {"allowed_token_ids"},
    {"bad_words", "[]", "use logit_bias"},
    {"chat_template", "", "serve with --chat-template"},
    {"continue_final_message", "false"},
    {"documents", "[]"},
    {"guided_choice", "", kNoConstraints},
    {"guided_grammar", "", kNoConstraints},
    {"guided_json", "", kNoConstraints},
    {"guided_regex", "", kNoConstraints},
    {"include_stop_str_in_output", "false"},
    {"length_penalty", "1"},
    {"min_tokens", "0", "use ignore_eos"},
    {"prompt_logprobs", "", "use echo and logprobs on /v1/completions"},
    {"skip_special_tokens", "true"},
    {"stop_token_ids", "[]", "use stop"},
    {"structured_outputs", "", kNoConstraints},
    {"truncate_prompt_tokens"},
    {"use_beam_search", "false"},
    // llama.cpp's.
    {"dry_multiplier", "0"},
    {"dynatemp_range", "0"},
    {"grammar", R"("")", kNoConstraints},
    {"json_schema", "", kNoConstraints},
    {"mirostat", "0"},
    {"n_predict", "-1", "use max_tokens"},
    {"repeat_penalty", "1", "use repetition_penalty"},
    {"top_n_sigma", "-1"},
    {"typical_p", "1"},
    {"tfs_z", "1"},
    {"xtc_probability", "0"},
    // Those of SGLang, Ollama, OpenRouter and `transformers`.
    {"ebnf", R"("")", kNoConstraints},
    {"enable_thinking", "", R"(put it in "chat_template_kwargs")"},
    {"format", R"("")", kNoConstraints},
    {"max_new_tokens", "", "use max_tokens"},
    {"no_repeat_ngram_size", "0"},
    {"num_predict", "-1", "use max_tokens"},
    {"reasoning", "{}", R"(try "chat_template_kwargs": {"enable_thinking": false})"},
    {"regex", R"("")", kNoConstraints},
    {"top_a", "0"},
};

absl::Status Refuse(const JsonField& body, const Refusal& refusal) {
  const JsonField field = body[refusal.name];
  if (!field.present()) return absl::OkStatus();
  std::string problem = "is not supported";
  if (!refusal.harmless_json.empty()) {
    if (field.json() == Json::parse(refusal.harmless_json)) return absl::OkStatus();
    problem += fmt::format(" other than as {}", refusal.harmless_json);
  }
  if (!refusal.advice.empty()) problem += fmt::format("; {}", refusal.advice);
  return field.Error(problem);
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

absl::Status ReadSampling(const JsonField& body, SamplingOptions& sampling) {
  RETURN_IF_ERROR(body["temperature"].Read(sampling.temperature));
  RETURN_IF_ERROR(body["top_p"].Read(sampling.top_p));
  RETURN_IF_ERROR(body["top_k"].Read(sampling.top_k));
  RETURN_IF_ERROR(body["min_p"].Read(sampling.min_p));
  RETURN_IF_ERROR(body["repetition_penalty"].Read(sampling.repetition_penalty));
  RETURN_IF_ERROR(body["presence_penalty"].Read(sampling.presence_penalty));
  RETURN_IF_ERROR(body["frequency_penalty"].Read(sampling.frequency_penalty));
  const JsonField seed = body["seed"];
  RETURN_IF_ERROR(seed.Read(sampling.seed));
  // How llama.cpp's clients ask for a random one.
  if (seed.present() && seed.json().get<double>() == -1) sampling.seed.reset();
  return ReadLogitBias(body["logit_bias"], sampling.logit_bias);
}

absl::Status ReadStop(const JsonField& field, std::vector<std::string>& stop) {
  RETURN_IF_ERROR(field.json().is_string() ? field.Read(stop.emplace_back()) : field.Read(stop));
  std::erase(stop, "");  // What a form sends for an empty box.
  return absl::OkStatus();
}

absl::StatusOr<CompletionRequest> ReadCommonFields(const JsonField& body) {
  for (const Refusal& refusal : kRefusals) RETURN_IF_ERROR(Refuse(body, refusal));
  CompletionRequest request;
  Request& options = request.options;
  RETURN_IF_ERROR(ReadSampling(body, options.sampling));
  RETURN_IF_ERROR(ReadStop(body["stop"], options.stop));
  RETURN_IF_ERROR(body["ignore_eos"].Read(options.ignore_eos));
  RETURN_IF_ERROR(body["n"].Read(options.n));
  RETURN_IF_ERROR(Refuse(body, {"best_of", std::to_string(options.n)}));
  RETURN_IF_ERROR(body["max_tokens"].Read(options.max_tokens));
  if (const JsonField newer = body["max_completion_tokens"]; newer.present()) {
    RETURN_IF_ERROR(newer.Read(options.max_tokens));
    request.field_names["max_tokens"] = "max_completion_tokens";
  }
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
  ASSIGN_OR_RETURN(request.prompts.emplace_back(), ReadConversation(body));
  request.options.parse_reply = true;
  request.field_names["template_arguments"] = "chat_template_kwargs";
  RETURN_IF_ERROR(body["parallel_tool_calls"].Read(request.parallel_tool_calls));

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
  Request& options = request.options;
  constexpr int kOpenAiDefaultMaxTokens = 16;
  if (!options.max_tokens && !json.contains("max_tokens")) {
    options.max_tokens = kOpenAiDefaultMaxTokens;
  }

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
