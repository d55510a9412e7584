#include "coordinator/api/generating_endpoint.h"

#include <algorithm>
#include <functional>
#include <string>
#include <utility>

#include "coordinator/api/field_checks.h"
#include "coordinator/api/merged_generation.h"

namespace plimsoll {
namespace {

absl::Status NameField(const absl::Status& status, const CompletionRequest& request,
                       size_t prompt_index) {
  const std::string field = FieldOf(status);
  if (field == "prompt" && request.prompts.size() > 1) {
    return RenameField(status, fmt::format("prompt[{}]", prompt_index));
  }
  return RenameFields(status, request.field_names);
}

// A reply that is not streamed is held whole, at up to 100 bytes for each log-probability. The
// context is bound enough for a single choice.
absl::Status CheckHeldLogprobs(const CompletionRequest& request, int64_t prompt_tokens, int context,
                               const RequestDefaults& defaults) {
  constexpr int64_t kMaxHeldLogprobs = 1 << 20;
  const int64_t choices = request.num_choices();
  if (request.stream || !request.logprobs || choices == 1) return absl::OkStatus();
  const Request& options = request.options;
  const int64_t in_prompts = prompt_tokens * options.n;
  const int64_t generated = std::min(choices * MaxTokensOf(options, defaults).value_or(context),
                                     choices * context - in_prompts);
  const int64_t tokens = generated + (options.prompt_logprobs ? in_prompts : 0);
  const int64_t logprobs = tokens * (options.top_logprobs.value_or(0) + 1);
  if (logprobs <= kMaxHeldLogprobs) return absl::OkStatus();
  return FieldError(
      "logprobs",
      fmt::format("{} choices of up to {} tokens in all could have {} log-probabilities, and the "
                  "limit is {}; set stream, or ask for fewer choices, max_tokens or alternatives",
                  choices, tokens, logprobs, kMaxHeldLogprobs));
}

}  // namespace

absl::StatusOr<Json> TakeJsonBody(CallInput& call, int copies) {
  const std::string body = std::move(call.body);
  RETURN_IF_ERROR(call.budget.CheckWork(copies * BytesToParseJson(body)));
  return ParseJsonObject(body, /*field=*/"");
}

absl::StatusOr<std::unique_ptr<Generation>> BeginGeneration(Engine& engine, const CallInput& call,
                                                            CompletionRequest& request) {
  request.options.id = call.id;
  request.options.on_progress = call.wake;
  request.options.may_compile = call.may_compile;
  request.options.account = call.account;
  std::vector<std::unique_ptr<Generation>> parts;
  Request part = request.options;
  part.has_siblings = request.prompts.size() > 1;
  int64_t prompt_tokens = 0;
  for (const CompletionRequest::Prompt& prompt : request.prompts) {
    part.prompt = prompt;
    auto generation = engine.Generate(part);
    if (!generation.ok()) return NameField(generation.status(), request, parts.size());
    prompt_tokens += (*generation)->usage().prompt_tokens;
    parts.push_back(*std::move(generation));
  }
  RETURN_IF_ERROR(CheckHeldLogprobs(request, prompt_tokens, engine.model_info().context,
                                    engine.text().defaults));
  return MergeGenerations(std::move(parts), part.n);
}

absl::StatusOr<std::vector<int32_t>> TokenizePrompt(const Engine& engine,
                                                    CompletionRequest request) {
  request.options.prompt = std::move(request.prompts.front());
  absl::StatusOr<std::vector<int32_t>> tokens = engine.Tokenize(request.options);
  if (!tokens.ok()) return RenameFields(tokens.status(), request.field_names);
  return tokens;
}

}  // namespace plimsoll
