#include "coordinator/api/openai_routes.h"

#include <algorithm>
#include <charconv>
#include <functional>

#include "absl/time/clock.h"
#include "base/status.h"
#include "coordinator/api/embedding_routes.h"
#include "coordinator/api/field_checks.h"
#include "coordinator/api/json_input.h"
#include "coordinator/api/merged_generation.h"
#include "coordinator/api/openai_completion.h"
#include "coordinator/api/openai_request.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

Json ModelJson(const ModelInfo& info) {
  static const int64_t kFirstListed = absl::ToUnixSeconds(absl::Now());
  return {{"id", info.name},
          {"object", "model"},
          {"created", kFirstListed},
          {"owned_by", "plimsoll"},
          {"max_model_len", info.context}};
}

std::string PercentDecode(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = text[i];
    if (byte == '%' && i + 2 < text.size()) {
      std::from_chars(&text[i + 1], &text[i + 1] + 2, byte, 16);
      i += 2;
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

absl::Status NameField(const absl::Status& status, const CompletionRequest& request,
                       size_t prompt_index) {
  const std::string field = FieldOf(status);
  if (field == "prompt" && request.prompts.size() > 1) {
    return RenameField(status, fmt::format("prompt[{}]", prompt_index));
  }
  const auto renamed = request.field_names.find(field);
  return renamed == request.field_names.end() ? status : RenameField(status, renamed->second);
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

// All of the prompts are accepted, or none is.
absl::StatusOr<std::unique_ptr<Generation>> Begin(Engine& engine,
                                                  const CompletionRequest& request) {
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

// The body is freed on return, before the prompt is tokenised.
absl::StatusOr<CompletionRequest> ReadRequest(CallInput& call, Engine& engine, bool is_chat) {
  const std::string body = std::move(call.body);
  const absl::Status fits = call.budget.CheckWork(BytesToParseJson(body));
  const auto parse = is_chat ? ParseChatRequest : ParseTextRequest;
  absl::StatusOr<CompletionRequest> request = fits.ok() ? parse(body) : fits;
  if (request.ok()) {
    request->options.id = call.id;
    request->options.on_progress = call.wake;
  } else {
    engine.NoteUnreadable(call.id, request.status());
  }
  return request;
}

Endpoint CompletionEndpoint(Engine& engine, bool is_chat) {
  const auto respond = [&engine, is_chat](CallInput call) -> ReplyOr {
    ASSIGN_OR_RETURN(const CompletionRequest request, ReadRequest(call, engine, is_chat));
    ASSIGN_OR_RETURN(std::unique_ptr<Generation> generation, Begin(engine, request));
    return NewCompletionReply(
        request, engine.model_info().name, std::move(generation),
        is_chat ? NewChatWriter(request) : NewTextWriter(request, engine.text().tokenizer), call);
  };
  return {.respond = respond,
          .id_prefix = is_chat ? "chatcmpl" : "cmpl",
          .note_unread = std::bind_front(&Engine::NoteUnreadable, &engine)};
}

absl::StatusOr<HttpAnswer> ServeModelList(const HttpHead&, const Engine& engine) {
  const Json list = {{"object", "list"}, {"data", Json::array({ModelJson(engine.model_info())})}};
  return HttpAnswer{.body = WriteJson(list)};
}

absl::StatusOr<HttpAnswer> ServeModel(const HttpHead& head, const Engine& engine) {
  const std::string escaped = head.path.substr(std::string_view("/v1/models/").size());
  const ModelInfo info = engine.model_info();
  if (PercentDecode(escaped) != info.name) {
    return NotFound("there is no model '{}'; this server has '{}'", escaped, info.name);
  }
  return HttpAnswer{.body = WriteJson(ModelJson(info))};
}

constexpr std::string_view kPlainText = "text/plain; charset=utf-8";

absl::StatusOr<HttpAnswer> ServeHealth(const HttpHead&, const Engine& engine) {
  engine.Readiness().IgnoreError();  // A coordinator that is deadlocked must not answer.
  return HttpAnswer{.content_type = kPlainText, .body = "ok\n"};
}

absl::StatusOr<HttpAnswer> ServeReadiness(const HttpHead&, const Engine& engine) {
  const absl::Status ready = engine.Readiness();
  return HttpAnswer{.status = ready.ok() ? 200 : 503,
                    .content_type = kPlainText,
                    .body = ready.ok() ? "ok\n" : Message(ready) + "\n"};
}

}  // namespace

std::vector<HttpRoute> EngineRoutes(Engine& engine) {
  const auto page = [&engine](auto serve) -> HttpRoute::Page {
    return [&engine, serve](const HttpHead& head) { return serve(head, engine); };
  };
  std::vector<HttpRoute> routes = {
      {"POST", "/v1/chat/completions", CompletionEndpoint(engine, /*is_chat=*/true)},
      {"POST", "/v1/completions", CompletionEndpoint(engine, /*is_chat=*/false)},
      {"GET", "/v1/models", page(ServeModelList)},
      {"GET", "/v1/models/*", page(ServeModel)},
      {"GET", "/healthz", page(ServeHealth), /*needs_key=*/false},
      {"GET", "/readyz", page(ServeReadiness), /*needs_key=*/false},
  };
  std::ranges::move(EmbeddingRoutes(engine), std::back_inserter(routes));
  return routes;
}

}  // namespace plimsoll
