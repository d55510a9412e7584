#include "coordinator/api/openai_reply.h"

#include <algorithm>
#include <functional>
#include <span>
#include <utility>

#include "nlohmann/json.hpp"
#include "text/utf8.h"

namespace plimsoll {
namespace {

Json FinishJson(const Event& event) {
  if (!event.finish) return nullptr;
  if (event.finish == FinishReason::kLength) return "length";
  return event.finish == FinishReason::kToolCalls ? "tool_calls" : "stop";
}

// A chat reply has no log-probability for the end token.
std::span<const Token> ScoredTokens(const Event& event) {
  const bool has_end_token = !event.tokens.empty() && (event.finish == FinishReason::kEndToken ||
                                                       event.finish == FinishReason::kToolCalls);
  return std::span(event.tokens).first(event.tokens.size() - (has_end_token ? 1 : 0));
}

// JSON has no infinity, and this is what OpenAI writes in its place.
float Finite(float logprob) { return std::max(logprob, -9999.0f); }

// A piece that is not whole characters is spelled as OpenAI does: bytes:\xe2\x80.
std::string Spell(const std::string& piece) {
  if (CheckUtf8(piece).ok()) return piece;
  std::string spelled = "bytes:";
  for (const unsigned char byte : piece) spelled += fmt::format("\\x{:02x}", byte);
  return spelled;
}

int64_t CountCharacters(std::string_view bytes) {
  return std::ranges::count_if(bytes, std::not_fn(IsContinuationByte));
}

class ChatWriter final : public ChoiceWriter {
 public:
  explicit ChatWriter(const CompletionRequest& request)
      : logprobs_(request.logprobs),
        parallel_tool_calls_(request.parallel_tool_calls),
        streamed_calls_(request.num_choices()) {}

  std::string_view object(bool stream) const override {
    return stream ? "chat.completion.chunk" : "chat.completion";
  }

  Json Logprobs(const Event& event) override {
    if (!logprobs_) return nullptr;
    Json content = Json::array();
    for (const Token& token : ScoredTokens(event)) {
      Json entry = Scored(token.piece, token.logprob.value_or(0));
      Json& top = entry["top_logprobs"] = Json::array();
      for (const Candidate& other : token.top) top.push_back(Scored(other.piece, other.logprob));
      content.push_back(std::move(entry));
    }
    return {{"content", std::move(content)}, {"refusal", nullptr}};
  }

  Json Whole(const Event& event) override {
    Json message = {{"role", "assistant"},
                    {"content", event.tool_calls.empty() ? Json("") : Json()},
                    {"refusal", nullptr}};
    message.update(TextGains(event));
    for (const ToolCall& call : event.tool_calls) {
      const std::string arguments = call.arguments_json.empty() ? "{}" : call.arguments_json;
      message["tool_calls"].push_back(CallJson(call.id, call.name, arguments));
      if (!parallel_tool_calls_) break;
    }
    return Choice(event.choice, "message", message, Logprobs(event), FinishJson(event));
  }

  std::vector<Json> Chunks(const Event& event) override {
    std::vector<Json> chunks;
    // The official client's stream helper needs to meet the choices in order.
    if (!std::exchange(opened_, true)) {
      for (int choice = 0; choice < std::ssize(streamed_calls_); ++choice) {
        chunks.push_back(Choice(choice, "delta", {{"role", "assistant"}, {"content", ""}}));
      }
    }
    const Json delta = Delta(event);
    if (!delta.empty() || (logprobs_ && !ScoredTokens(event).empty())) {
      chunks.push_back(Choice(event.choice, "delta", delta, Logprobs(event)));
    }
    if (event.finish) {
      chunks.push_back(Choice(event.choice, "delta", Json::object(), nullptr, FinishJson(event)));
    }
    return chunks;
  }

 private:
  static Json Choice(int index, const char* key, const Json& message,
                     const Json& logprobs = nullptr, const Json& finish = nullptr) {
    return {{"index", index}, {key, message}, {"logprobs", logprobs}, {"finish_reason", finish}};
  }

  static Json Scored(const std::string& piece, float logprob) {
    return {{"token", Spell(piece)},
            {"logprob", Finite(logprob)},
            {"bytes", std::vector<uint8_t>(piece.begin(), piece.end())}};
  }

  static Json TextGains(const Event& event) {
    Json gains = Json::object();
    if (!event.text.empty()) gains["content"] = event.text;
    if (!event.reasoning.empty()) gains["reasoning_content"] = event.reasoning;
    return gains;
  }

  static Json CallJson(const std::string& id, const std::string& name,
                       const std::string& arguments) {
    return {
        {"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}};
  }

  Json Delta(const Event& event) {
    Json delta = TextGains(event);
    StreamedCalls& calls = streamed_calls_[event.choice];
    for (const CallPiece& piece : event.call_pieces) {
      if (calls.has_whole && !parallel_tool_calls_) break;
      const bool starts = !piece.name.empty();
      calls.started += starts ? 1 : 0;
      calls.has_whole |= piece.is_last;
      Json json = {{"index", calls.started - 1}, {"function", {{"arguments", piece.arguments}}}};
      if (starts) json.update(CallJson(piece.id, piece.name, piece.arguments));
      delta["tool_calls"].push_back(std::move(json));
    }
    return delta;
  }

  struct StreamedCalls {
    int started = 0;
    bool has_whole = false;
  };

  const bool logprobs_;
  const bool parallel_tool_calls_;
  std::vector<StreamedCalls> streamed_calls_;  // By choice.
  bool opened_ = false;
};

class TextWriter final : public ChoiceWriter {
 public:
  TextWriter(const CompletionRequest& request, const Tokenizer& tokenizer)
      : logprobs_(request.logprobs), echo_(request.echo) {
    prompts_.reserve(request.prompts.size());
    for (const CompletionRequest::Prompt& prompt : request.prompts) {
      std::string text = TextOf(prompt, tokenizer);
      Progress start{.output_offset = CountCharacters(text)};
      if (echo_) start.prompt = start.unscored_prompt = prompts_.emplace_back(std::move(text));
      choices_.insert(choices_.end(), request.options.n, start);
    }
  }

  std::string_view object(bool) const override { return "text_completion"; }

  int64_t echo_bytes() const override {
    int64_t bytes = 0;
    for (const std::string& prompt : prompts_) bytes += std::ssize(prompt);
    return bytes;
  }

  Json Logprobs(const Event& event) override {
    if (!logprobs_) return nullptr;
    Progress& progress = choices_[event.choice];
    Json logprobs;
    for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) {
      logprobs[key] = Json::array();
    }
    for (const Token& token : event.prompt_tokens) {
      Add(token, progress.prompt_offset, logprobs);
      Pass(token.piece, progress);
    }
    // Evaluation harnesses ask for one token and drop the last entry, so here the end token stays.
    for (const Token& token : event.tokens) {
      Add(token, progress.output_offset, logprobs);
      progress.output_offset += CountCharacters(token.piece);
    }
    return logprobs;
  }

  Json Whole(const Event& event) override {
    const std::string text(std::exchange(choices_[event.choice].prompt, {}));
    return {{"index", event.choice},
            {"text", text + event.text},
            {"logprobs", Logprobs(event)},
            {"finish_reason", FinishJson(event)}};
  }

  std::vector<Json> Chunks(const Event& event) override {
    std::vector<Json> chunks;
    if (logprobs_ || event.finish || !event.text.empty()) chunks.push_back(Whole(event));
    return chunks;
  }

 private:
  // Offsets count characters from the start of the prompt, whether or not it is echoed.
  struct Progress {
    std::string_view prompt;  // Until it has been echoed. Both are into prompts_.
    std::string_view unscored_prompt;
    int64_t prompt_offset = 0;
    int64_t output_offset = 0;
  };

  static std::string TextOf(const CompletionRequest::Prompt& prompt, const Tokenizer& tokenizer) {
    if (const auto* text = std::get_if<std::string>(&prompt)) return *text;
    std::string text;
    for (const int32_t id : std::get<std::vector<int32_t>>(prompt)) text += tokenizer.Piece(id);
    return text;
  }

  // Moves past a prompt token. The tokenizer may have added it, or added a space in front of it.
  static void Pass(std::string_view piece, Progress& progress) {
    std::string_view& rest = progress.unscored_prompt;
    if (!rest.starts_with(piece) && piece.starts_with(' ')) piece.remove_prefix(1);
    if (!rest.starts_with(piece)) return;
    rest.remove_prefix(piece.size());
    progress.prompt_offset += CountCharacters(piece);
  }

  static void Add(const Token& token, int64_t offset, Json& logprobs) {
    Json top;  // The likeliest tokens and the one that is there; null for a prompt's first.
    if (token.logprob) {
      for (const Candidate& other : token.top)
        top.emplace(Spell(other.piece), Finite(other.logprob));
      top.emplace(Spell(token.piece), Finite(*token.logprob));
    }
    logprobs["tokens"].push_back(Spell(token.piece));
    logprobs["token_logprobs"].push_back(token.logprob ? Json(Finite(*token.logprob)) : Json());
    logprobs["top_logprobs"].push_back(std::move(top));
    logprobs["text_offset"].push_back(offset);
  }

  const bool logprobs_;
  const bool echo_;
  std::vector<std::string> prompts_;  // Only with `echo_`.
  std::vector<Progress> choices_;
};

}  // namespace

std::unique_ptr<ChoiceWriter> NewChatWriter(const CompletionRequest& request) {
  return std::make_unique<ChatWriter>(request);
}

std::unique_ptr<ChoiceWriter> NewTextWriter(const CompletionRequest& request,
                                            const Tokenizer& tokenizer) {
  return std::make_unique<TextWriter>(request, tokenizer);
}

}  // namespace plimsoll
