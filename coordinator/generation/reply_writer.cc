#include "coordinator/generation/reply_writer.h"

#include <algorithm>
#include <utility>

#include "absl/random/random.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

// Nine letters and digits: Mistral's templates refuse any other id when the call comes back.
std::string NewToolCallId() {
  constexpr std::string_view kAlphabet =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  absl::BitGen random;
  std::string id(9, ' ');
  for (char& c : id) c = kAlphabet[absl::Uniform(random, size_t{0}, kAlphabet.size())];
  return id;
}

// As SentencePiece does. Such a model starts its replies with that space too.
bool AddsLeadingSpace(const Tokenizer& tokenizer) {
  const auto ids = tokenizer.Encode("a", {.add_special = false});
  return ids.ok() && !ids->empty() && tokenizer.Piece(ids->front()).starts_with(' ');
}

}  // namespace

ReplyWriter::ReplyWriter(const TextModel& text, const Request& request, const ReplyFormat& format,
                         int32_t first_token)
    : text_(text),
      format_(request.parse_reply ? format : ReplyFormat{}),
      with_logprobs_(request.top_logprobs || request.prompt_logprobs),
      stop_strings_(request.stop),
      drops_first_space_(request.parse_reply && AddsLeadingSpace(text.tokenizer)),
      reasoning_parser_({.parse_reasoning = format_.parse_reasoning,
                         .starts_in_reasoning = format_.starts_in_reasoning}),
      stops_(request.stop),
      call_parser_({.tool_style = format_.tool_style, .tools_json = format_.tools_json}) {
  if (request.prompt_logprobs) unreported_first_token_ = first_token;
}

void ReplyWriter::Write(const SampledToken& sampled, Event& event) {
  if (const std::optional<int32_t> first = std::exchange(unreported_first_token_, std::nullopt)) {
    event.prompt_tokens.push_back({*first, std::string(text_.tokenizer.Piece(*first))});
  }
  (sampled.in_prompt ? event.prompt_tokens : event.tokens).push_back(TokenOf(sampled));
  if (!sampled.in_prompt && sampled.end != SampledToken::kEndToken)
    AppendToken(sampled.token, event);
  if (sampled.end == SampledToken::kNone && !stops_.stopped()) return;

  finished_ = true;
  AppendSorted(reasoning_parser_.Push(characters_.Finish()), event);
  AppendSorted(reasoning_parser_.Finish(), event);
  AppendReleased(stops_.Finish(), event);
  AppendParsed(call_parser_.Finish(), event);
  if (sampled.end == SampledToken::kLength && !stops_.stopped()) {
    event.finish = FinishReason::kLength;
  } else if (has_called_) {
    event.finish = FinishReason::kToolCalls;
  } else {
    event.finish = stops_.stopped() ? FinishReason::kStopString : FinishReason::kEndToken;
  }
}

Token ReplyWriter::TokenOf(const SampledToken& sampled) const {
  Token token{sampled.token, std::string(text_.tokenizer.Piece(sampled.token))};
  if (with_logprobs_) token.logprob = sampled.logprob;
  for (const auto& [id, logprob] : sampled.top_logprobs) {
    token.top.push_back({id, std::string(text_.tokenizer.Piece(id)), logprob});
  }
  return token;
}

void ReplyWriter::AppendToken(int32_t token, Event& event) {
  std::string_view piece = VisiblePiece(text_, format_, token);
  if (!piece.empty()) {
    if (std::exchange(drops_first_space_, false) && piece.starts_with(' ')) piece.remove_prefix(1);
    AppendSorted(reasoning_parser_.Push(characters_.Push(piece)), event);
    return;
  }
  // A control token prints nothing, but a stop string may spell it.
  const std::string_view spelling = text_.tokenizer.Piece(token);
  const auto spells_it = [&](const std::string& stop) {
    return stop.find(spelling) != std::string::npos;
  };
  if (std::ranges::none_of(stop_strings_, spells_it) || !CheckUtf8(spelling).ok()) return;
  hidden_.insert(hidden_.end(), spelling.size(), true);
  AppendReleased(stops_.Push(spelling), event);
}

void ReplyWriter::AppendSorted(const ReplyDelta& delta, Event& event) {
  event.reasoning += delta.reasoning_content;
  hidden_.insert(hidden_.end(), delta.content.size(), false);
  AppendReleased(stops_.Push(delta.content), event);
}

void ReplyWriter::AppendReleased(std::string_view released, Event& event) {
  std::string shown;
  for (size_t i = 0; i < released.size(); ++i) {
    if (!hidden_[i]) shown += released[i];
  }
  hidden_.erase(hidden_.begin(), hidden_.begin() + std::ssize(released));
  AppendParsed(call_parser_.Push(shown), event);
}

void ReplyWriter::AppendParsed(ReplyDelta delta, Event& event) {
  event.text += delta.content;
  for (ToolCall& call : delta.tool_calls) {
    call.id = NewToolCallId();
    event.tool_calls.push_back(std::move(call));
    has_called_ = true;
  }
}

}  // namespace plimsoll
