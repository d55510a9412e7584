#include "coordinator/api/agents/messages_reply.h"

#include <utility>

#include "base/status.h"
#include "coordinator/api/json_input.h"
#include "coordinator/api/openai_error.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

// Clients send a thinking block back only if it has a signature. Nothing here checks one.
constexpr char kThinkingSignature[] = "plimsoll";

constexpr std::pair<int, const char*> kMessagesErrorTypes[] = {
    {400, "invalid_request_error"}, {401, "authentication_error"}, {403, "permission_error"},
    {404, "not_found_error"},       {408, "timeout_error"},        {413, "request_too_large"},
    {429, "rate_limit_error"},      {503, "overloaded_error"}};

class MessagesWriter final : public BlockWriter {
 public:
  MessagesWriter(std::string id, std::string model, std::optional<int> max_tokens)
      : id_(std::move(id)), model_(std::move(model)), max_tokens_(max_tokens) {}

  std::string Whole(const BlockOutput& output) override {
    Json message = {{"id", id_}, {"type", "message"}, {"role", "assistant"}, {"model", model_}};
    message.update(Ending(output));
    message["usage"] = UsageOf(output.usage);
    std::string blocks;
    for (const ReplyBlock& block : output.blocks)
      blocks += (blocks.empty() ? "" : ",") + BlockJson(block);
    return WithRawMember(WriteJson(message), "content", "[" + blocks + "]");
  }

  std::string Begin(const BlockOutput& output) override {
    return NamedEvent("message_start", WithRawMember("{}", "message", Whole(output)));
  }

  std::string OpenBlock(const BlockOutput& output) override {
    return NamedEvent("content_block_start", WithRawMember(Place(output), "content_block",
                                                           BlockJson(output.blocks.back())));
  }

  std::string AddToBlock(const BlockOutput& output, std::string_view piece) override {
    const ReplyBlock::Kind kind = output.blocks.back().kind;
    if (kind == ReplyBlock::kCall) return Delta(output, "input_json_delta", "partial_json", piece);
    if (kind == ReplyBlock::kText) return Delta(output, "text_delta", "text", piece);
    return Delta(output, "thinking_delta", "thinking", piece);
  }

  std::string CloseBlock(const BlockOutput& output) override {
    const ReplyBlock& block = output.blocks.back();
    // Anthropic's clients complete unfinished JSON, and would run the call with what it has so far.
    if (block.kind == ReplyBlock::kCall && !block.is_whole &&
        output.finish != FinishReason::kLength) {
      return Fail(output, Internal("the model wrote a broken tool call; try again"));
    }
    const bool is_signed = block.kind == ReplyBlock::kReasoning;
    return (is_signed ? Delta(output, "signature_delta", "signature", kThinkingSignature) : "") +
           NamedEvent("content_block_stop", Place(output));
  }

  std::string End(const BlockOutput& output) override {
    const Json delta = {{"delta", Ending(output)}, {"usage", UsageOf(output.usage)}};
    return NamedEvent("message_delta", WriteJson(delta)) + NamedEvent("message_stop", "{}");
  }

  std::string Fail(const BlockOutput&, const absl::Status& error) override {
    return fmt::format("event: error\ndata: {}\n\n", MessagesError(error).body);
  }

 private:
  static std::string Place(const BlockOutput& output) {
    return fmt::format(R"({{"index":{}}})", output.blocks.size() - 1);
  }

  static std::string Delta(const BlockOutput& output, const char* type, const char* key,
                           std::string_view piece) {
    const std::string delta = WriteJson({{"type", type}, {key, piece}});
    return NamedEvent("content_block_delta", WithRawMember(Place(output), "delta", delta));
  }

  static std::string BlockJson(const ReplyBlock& block) {
    if (block.kind == ReplyBlock::kText) return WriteJson({{"type", "text"}, {"text", block.text}});
    if (block.kind == ReplyBlock::kReasoning) {
      return WriteJson({{"type", "thinking"},
                        {"thinking", block.text},
                        {"signature", block.text.empty() ? "" : kThinkingSignature}});
    }
    return WithRawMember(
        WriteJson({{"type", "tool_use"}, {"id", block.call_id}, {"name", block.name}}), "input",
        block.text.empty() ? "{}" : block.text);
  }

  // Here the input leaves out what was found in the cache.
  static Json UsageOf(const Usage& usage) {
    return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
            {"cache_creation_input_tokens", 0},
            {"cache_read_input_tokens", usage.cached_tokens},
            {"output_tokens", usage.completion_tokens}};
  }

  Json StopReason(const BlockOutput& output) const {
    if (!output.finish) return nullptr;
    switch (*output.finish) {
      case FinishReason::kEndToken:
        return "end_turn";
      case FinishReason::kStopString:
        return "stop_sequence";
      case FinishReason::kToolCalls:
        return "tool_use";
      case FinishReason::kLength:
        break;
    }
    return output.usage.completion_tokens == max_tokens_ ? "max_tokens"
                                                         : "model_context_window_exceeded";
  }

  Json Ending(const BlockOutput& output) const {
    return {{"stop_reason", StopReason(output)},
            {"stop_sequence",
             output.finish == FinishReason::kStopString ? Json(output.stop_string) : Json()}};
  }

  const std::string id_;
  const std::string model_;
  const std::optional<int> max_tokens_;
};

}  // namespace

std::unique_ptr<BlockWriter> NewMessagesWriter(std::string id, std::string model,
                                               std::optional<int> max_tokens) {
  return std::make_unique<MessagesWriter>(std::move(id), std::move(model), max_tokens);
}

HttpAnswer MessagesError(const absl::Status& status) {
  HttpAnswer answer = ErrorResponse(status);
  const char* type = "api_error";
  for (const auto& [code, name] : kMessagesErrorTypes) {
    if (code == answer.status) type = name;
  }
  std::string message = Message(status);
  // Claude Code looks for these words, and then shortens the conversation itself.
  if (const std::optional<Overflow> overflow = OverflowOf(status)) {
    message = fmt::format(
        "prompt is too long: {} tokens > {} maximum; shorten it, or serve with a larger --context",
        overflow->prompt_tokens, overflow->context - 1);
  }
  answer.body = WriteJson({{"type", "error"}, {"error", {{"type", type}, {"message", message}}}});
  answer.event = "error";
  return answer;
}

}  // namespace plimsoll
