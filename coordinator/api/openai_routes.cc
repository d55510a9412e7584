#include "coordinator/api/openai_routes.h"

#include <algorithm>
#include <iterator>

#include "absl/time/clock.h"
#include "base/percent_encoding.h"
#include "base/status.h"
#include "coordinator/api/agents/agent_routes.h"
#include "coordinator/api/embedding_routes.h"
#include "coordinator/api/generating_endpoint.h"
#include "coordinator/api/json_input.h"
#include "coordinator/api/openai_completion.h"
#include "coordinator/api/openai_request.h"
#include "coordinator/api/token_routes.h"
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

ReplyOr AnswerChat(Engine& engine, CallInput& call) {
  ASSIGN_OR_RETURN(CompletionRequest request, ReadOrNote(engine, call, ReadChatRequest));
  ASSIGN_OR_RETURN(std::unique_ptr<Generation> generation, BeginGeneration(engine, call, request));
  return NewCompletionReply(request, engine.model_info().name, std::move(generation),
                            NewChatWriter(request), call);
}

ReplyOr AnswerText(Engine& engine, CallInput& call) {
  ASSIGN_OR_RETURN(CompletionRequest request, ReadOrNote(engine, call, ReadTextRequest));
  ASSIGN_OR_RETURN(std::unique_ptr<Generation> generation, BeginGeneration(engine, call, request));
  return NewCompletionReply(request, engine.model_info().name, std::move(generation),
                            NewTextWriter(request, engine.text().tokenizer), call);
}

// Mistral's route, whose reply has the form of a chat's.
ReplyOr AnswerFillIn(Engine& engine, CallInput& call) {
  ASSIGN_OR_RETURN(CompletionRequest request, ReadOrNote(engine, call, ReadFillInRequest));
  ASSIGN_OR_RETURN(std::unique_ptr<Generation> generation, BeginGeneration(engine, call, request));
  return NewCompletionReply(request, engine.model_info().name, std::move(generation),
                            NewChatWriter(request), call);
}

absl::StatusOr<HttpAnswer> ServeModelList(const HttpHead&, const Engine& engine) {
  const Json list = {{"object", "list"}, {"data", Json::array({ModelJson(engine.model_info())})}};
  return HttpAnswer{.body = WriteJson(list)};
}

absl::StatusOr<HttpAnswer> ServeModel(const HttpHead& head, const Engine& engine) {
  const std::string escaped = head.path.substr(std::string_view("/v1/models/").size());
  const ModelInfo info = engine.model_info();
  if (PercentDecoded(escaped) != info.name) {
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

// Readiness, as llama.cpp's and vLLM's clients ask for it.
absl::StatusOr<HttpAnswer> ServeJsonHealth(const HttpHead&, const Engine& engine) {
  RETURN_IF_ERROR(engine.Readiness());
  return HttpAnswer{.body = R"({"status":"ok"})"};
}

}  // namespace

std::vector<HttpRoute> EngineRoutes(Engine& engine) {
  const auto page = [&engine](auto serve) -> HttpRoute::Page {
    return [&engine, serve](const HttpHead& head) { return serve(head, engine); };
  };
  std::vector<HttpRoute> routes = {
      {"POST", "/v1/chat/completions", GeneratingEndpoint(engine, "chatcmpl", AnswerChat)},
      {"POST", "/v1/completions", GeneratingEndpoint(engine, "cmpl", AnswerText)},
      {"POST", "/v1/fim/completions", GeneratingEndpoint(engine, "fim", AnswerFillIn)},
      {"GET", "/v1/models", page(ServeModelList)},
      {"GET", "/v1/models/*", page(ServeModel)},
      {"GET", "/health", page(ServeJsonHealth), /*needs_key=*/false},
      {"GET", "/healthz", page(ServeHealth), /*needs_key=*/false},
      {"GET", "/readyz", page(ServeReadiness), /*needs_key=*/false},
  };
  std::ranges::move(EmbeddingRoutes(engine), std::back_inserter(routes));
  std::ranges::move(AgentRoutes(engine), std::back_inserter(routes));
  std::ranges::move(TokenRoutes(engine), std::back_inserter(routes));
  return routes;
}

}  // namespace plimsoll
