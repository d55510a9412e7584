#include "coordinator/api/token_routes.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "base/status.h"
#include "coordinator/api/generating_endpoint.h"
#include "nlohmann/json.hpp"
#include "text/utf8.h"

namespace plimsoll {
namespace {

// The most that JSON takes for one byte of a string, as in \u0001.
constexpr int64_t kJsonBytesPerByte = 6;

struct TokenizeOrder {
  std::optional<CompletionRequest> chat;  // Or else the text.
  std::string text;
  EncodeOptions options;
  bool with_pieces = false;
  bool with_strings = false;
};

absl::StatusOr<TokenizeOrder> ReadTokenizeOrder(const JsonField& body) {
  TokenizeOrder order;
  RETURN_IF_ERROR(body["with_pieces"].Read(order.with_pieces));
  RETURN_IF_ERROR(body["return_token_strs"].Read(order.with_strings));
  if (body["messages"].present()) {
    ASSIGN_OR_RETURN(order.chat, ReadChatRequest(body));
    return order;
  }
  // Each server's name for the text comes with its own default.
  const bool is_content = body["content"].present();
  if (!is_content && !body["prompt"].present())
    return body["prompt"].Error("is required, or else content or messages");
  RETURN_IF_ERROR(body[is_content ? "content" : "prompt"].Read(order.text));
  order.options.add_special = !is_content;
  RETURN_IF_ERROR(body["add_special"].Read(order.options.add_special));
  RETURN_IF_ERROR(body["add_special_tokens"].Read(order.options.add_special));
  RETURN_IF_ERROR(body["parse_special"].Read(order.options.parse_special));
  return order;
}

// As llama.cpp has it: a piece that is not whole characters is a list of bytes.
std::string TokenWithPiece(int32_t id, std::string_view piece) {
  const Json spelled =
      CheckUtf8(piece).ok() ? Json(piece) : Json(std::vector<uint8_t>(piece.begin(), piece.end()));
  return fmt::format(R"({{"id":{},"piece":{}}})", id, WriteJson(spelled));
}

// A reply that claims its memory as it grows, since it can be many times the size of its request.
class GrowingReply {
 public:
  explicit GrowingReply(MemoryBudget& budget) : budget_(budget), claim_(budget) {}

  void Append(const std::string& text) { data_.Append(text); }

  absl::Status AppendList(const std::vector<int32_t>& ids,
                          const std::function<std::string(int32_t)>& write) {
    Append("[");
    for (const int32_t& id : ids) {
      Append((&id == ids.data() ? "" : ",") + write(id));
      RETURN_IF_ERROR(claim_.Resize(static_cast<int64_t>(data_.size())));
    }
    Append("]");
    return absl::OkStatus();
  }

  ReplyOr Finish() {
    claim_.Release();
    return WholeReply(std::move(data_), budget_);
  }

 private:
  MemoryBudget& budget_;
  Claim claim_;
  absl::Cord data_;
};

absl::StatusOr<std::vector<int32_t>> TokensOf(const Engine& engine, TokenizeOrder& order,
                                              const MemoryBudget& budget) {
  if (order.chat) return TokenizePrompt(engine, *std::move(order.chat));
  RETURN_IF_ERROR(budget.CheckWork(BytesToTokenize(order.text.size())));
  return engine.text().tokenizer.Encode(order.text, order.options);
}

ReplyOr AnswerTokenize(const Engine& engine, CallInput& call) {
  ASSIGN_OR_RETURN(TokenizeOrder order, ReadBody(call, ReadTokenizeOrder));
  ASSIGN_OR_RETURN(const std::vector<int32_t> ids, TokensOf(engine, order, call.budget));
  const Tokenizer& tokenizer = engine.text().tokenizer;
  GrowingReply reply(call.budget);
  reply.Append(fmt::format(R"({{"count":{},"max_model_len":{},"tokens":)", ids.size(),
                           engine.model_info().context));
  RETURN_IF_ERROR(reply.AppendList(ids, [&](int32_t id) {
    return order.with_pieces ? TokenWithPiece(id, tokenizer.Piece(id)) : std::to_string(id);
  }));
  if (order.with_strings) {
    reply.Append(R"(,"token_strs":)");
    RETURN_IF_ERROR(
        reply.AppendList(ids, [&](int32_t id) { return WriteJson(tokenizer.Piece(id)); }));
  }
  reply.Append("}");
  return reply.Finish();
}

absl::StatusOr<std::vector<int32_t>> ReadTokenList(const JsonField& body) {
  std::vector<int32_t> ids;
  RETURN_IF_ERROR(body["tokens"].Require(ids));
  return ids;
}

ReplyOr AnswerDetokenize(const Engine& engine, CallInput& call) {
  ASSIGN_OR_RETURN(const std::vector<int32_t> ids, ReadBody(call, ReadTokenList));
  const Tokenizer& tokenizer = engine.text().tokenizer;
  const int vocab = std::max(engine.model_info().vocab, tokenizer.size());
  int64_t bytes = 0;
  for (const int32_t id : ids) {
    if (id < 0 || id >= vocab)
      return FieldError("tokens", fmt::format("{} is not a token; ids are 0 to {}", id, vocab - 1));
    bytes += std::ssize(tokenizer.Piece(id));
  }
  // The text, its copy in a document, and its JSON, which both of the reply's fields share.
  Claim claim(call.budget);
  RETURN_IF_ERROR(claim.Resize((2 + 2 * kJsonBytesPerByte) * bytes));
  std::string text;
  text.reserve(bytes);
  for (const int32_t id : ids) text += tokenizer.Piece(id);
  const absl::Cord json(WriteJson(text));
  absl::Cord reply(R"({"content":)");
  reply.Append(json);
  reply.Append(R"(,"prompt":)");
  reply.Append(json);
  reply.Append("}");
  claim.Release();
  return WholeReply(std::move(reply), call.budget);
}

}  // namespace

std::vector<HttpRoute> TokenRoutes(EngineDirectory& engines) {
  return {{"POST", "/tokenize", EngineEndpoint(engines, "", AnswerTokenize)},
          {"POST", "/detokenize", EngineEndpoint(engines, "", AnswerDetokenize)}};
}

}  // namespace plimsoll
