#include "coordinator/api/openai_refusals.h"

#include <string>

#include "base/status.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

constexpr std::string_view kNoAdapters = "start the server with --lora";

constexpr Refusal kRefusals[] = {
    {"functions", "[]", "use tools"},
    {"function_call", R"("none")", "use tools"},
    {"modalities", R"(["text"])"},
    {"audio"},
    {"moderation", "", "nothing here moderates a request or its answer"},
    {"instructions", R"("")", "use a system message"},
    {"previous_response_id", "", "send the whole conversation"},
    {"verbosity", R"("medium")"},
    {"web_search_options"},
    // vLLM's.
    {"allowed_token_ids"},
    {"bad_words", "[]", "use logit_bias"},
    {"chat_template", "", "serve with --chat-template"},
    {"documents", "[]"},
    {"include_reasoning", "true"},
    {"include_stop_str_in_output", "false"},
    {"length_penalty", "1"},
    {"logits_processors", "[]"},
    {"lora_request", "", kNoAdapters},
    {"prompt_embeds"},
    {"prompt_logprobs", "", "use echo and logprobs on /v1/completions"},
    {"repetition_detection"},
    {"skip_special_tokens", "true"},
    {"truncate_prompt_tokens"},
    {"use_beam_search", "false"},
    // llama.cpp's.
    {"adaptive_target", "-1"},
    {"dry_multiplier", "0"},
    {"dynatemp_range", "0"},
    {"lora", "[]", kNoAdapters},
    {"mirostat", "0"},
    {"n_indent", "0"},
    {"t_max_predict_ms", "-1"},
    {"top_n_sigma", "-1"},
    {"typical_p", "1"},
    {"tfs_z", "1"},
    {"xtc_probability", "0"},
    // Those of SGLang, Ollama, OpenRouter and `transformers`.
    {"no_repeat_ngram_size", "0"},
    {"top_a", "0"},
    {"custom_logit_processor"},
    {"epsilon_cutoff", "0"},
    {"eta_cutoff", "0"},
    {"images", "[]", "the model reads only text"},
    {"lora_path", "", kNoAdapters},
    {"no_stop_trim", "false"},
    {"num_beams", "1"},
    {"options", "{}", "put its fields beside \"messages\""},
    {"penalty_alpha", "0"},
    {"separate_reasoning", "true"},
    {"stop_regex", "", "use stop"},
    {"system", R"("")", "use a system message"},
    {"template", R"("")", "serve with --chat-template"},
    // Mistral's.
    {"safe_prompt", "false"},
};

}  // namespace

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

absl::Status RefuseUnsupported(const JsonField& body) {
  for (const Refusal& refusal : kRefusals) RETURN_IF_ERROR(Refuse(body, refusal));
  return absl::OkStatus();
}

}  // namespace plimsoll
