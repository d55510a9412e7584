#include "coordinator/api/agents/agent_routes.h"

#include <utility>

#include "base/status.h"
#include "coordinator/api/agents/messages_reply.h"
#include "coordinator/api/agents/messages_request.h"
#include "coordinator/api/agents/responses_reply.h"
#include "coordinator/api/generating_endpoint.h"

namespace plimsoll {
namespace {

// The body as it came, and the parts of it that are copied into a ChatForm.
constexpr int kTranslatedCopies = 2;

ReplyOr AnswerResponses(Engine& engine, CallInput& call) {
  ASSIGN_OR_RETURN(ResponsesRequest request,
                   ReadOrNote(engine, call, ReadResponsesRequest, kTranslatedCopies));
  ASSIGN_OR_RETURN(std::unique_ptr<Generation> generation,
                   BeginGeneration(engine, call, request.chat));
  const BlockOptions options = {.stream = request.chat.stream,
                                .parallel_tool_calls = request.chat.parallel_tool_calls};
  return NewBlockReply(std::move(generation),
                       NewResponsesWriter(std::move(request), engine.model_info().name), options,
                       call);
}

ReplyOr AnswerMessages(Engine& engine, CallInput& call) {
  ASSIGN_OR_RETURN(MessagesRequest request,
                   ReadOrNote(engine, call, ReadMessagesRequest, kTranslatedCopies));
  CompletionRequest& chat = request.chat;
  ASSIGN_OR_RETURN(std::unique_ptr<Generation> generation, BeginGeneration(engine, call, chat));
  const std::optional<int> max_tokens = MaxTokensOf(chat.options, engine.text().defaults);
  const BlockOptions options = {.stream = chat.stream,
                                .parallel_tool_calls = chat.parallel_tool_calls,
                                .shows_reasoning = request.shows_thinking};
  return NewBlockReply(std::move(generation),
                       NewMessagesWriter(call.id, engine.model_info().name, max_tokens), options,
                       call);
}

ReplyOr CountMessageTokens(const Engine& engine, CallInput& call) {
  ASSIGN_OR_RETURN(MessagesRequest request, ReadBody(call, ReadMessagesRequest, kTranslatedCopies));
  ASSIGN_OR_RETURN(const std::vector<int32_t> tokens,
                   TokenizePrompt(engine, std::move(request.chat)));
  return WholeReply(absl::Cord(fmt::format(R"({{"input_tokens":{}}})", tokens.size())),
                    call.budget);
}

}  // namespace

std::vector<HttpRoute> AgentRoutes(EngineDirectory& engines) {
  return {
      {"POST", "/v1/responses", EngineEndpoint(engines, "resp", AnswerResponses)},
      {.method = "POST",
       .path = "/v1/messages",
       .serve = EngineEndpoint(engines, "msg", AnswerMessages),
       .format_error = MessagesError},
      {.method = "POST",
       .path = "/v1/messages/count_tokens",
       .serve = EngineEndpoint(engines, "", CountMessageTokens),
       .format_error = MessagesError},
  };
}

}  // namespace plimsoll
