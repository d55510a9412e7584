#include "coordinator/generation/reply_writer.h"

#include <algorithm>
#include <utility>

#include "absl/random/random.h"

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

}  // namespace

bool DropsFirstSpace(const Request& request, const Tokenizer& tokenizer) {
  const auto* conversation = std::get_if<Conversation>(&request.prompt);
  if (!request.parse_reply || (conversation != nullptr && conversation->continue_final_message))
    return false;
  const auto ids = tokenizer.Encode("a", {.add_special = false});
  return ids.ok() && !ids->empty() && tokenizer.Piece(ids->front()).starts_with(' ');
}

ReplyWriter::ReplyWriter(const TextModel& text, const Request& request, const ReplyFormat& format,
                         int32_t first_token)
    : text_(text),
      with_logprobs_(request.top_logprobs || request.prompt_logprobs),
      shown_markers_(request.parse_reply ? std::vector<std::string>()
                                         : ReasoningDelimitersOf(format)),
      drops_first_space_(DropsFirstSpace(request, text.tokenizer)),
      parser_(request.parse_reply ? format : ReplyFormat{},
              request.stop.empty() && !request.ignore_eos ? text.defaults.stop : request.stop) {
  if (request.prompt_logprobs) unreported_first_token_ = first_token;
}

void ReplyWriter::Write(const SampledToken& sampled, Event& event) {
  if (const std::optional<int32_t> first = std::exchange(unreported_first_token_, std::nullopt)) {
    event.prompt_tokens.push_back({*first, std::string(text_.tokenizer.Piece(*first))});
  }
  (sampled.in_prompt ? event.prompt_tokens : event.tokens).push_back(TokenOf(sampled));
  const bool has_ended = sampled.end == SampledToken::kEndToken;
  if (!sampled.in_prompt && !has_ended) Append(Parse(sampled.token), event);
  if (sampled.end == SampledToken::kNone && !parser_.stopped()) return;

  finished_ = true;
  Append(parser_.Finish(has_ended ? ReplyEnd::kEndToken : ReplyEnd::kCutOff), event);
  if (sampled.end == SampledToken::kLength && !parser_.stopped()) {
    event.finish = FinishReason::kLength;
  } else if (has_called_) {
    event.finish = FinishReason::kToolCalls;
  } else {
    event.finish = parser_.stopped() ? FinishReason::kStopString : FinishReason::kEndToken;
    event.stop_string = parser_.stop_string();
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

ReplyDelta ReplyWriter::Parse(int32_t token) {
  const Tokenizer& tokenizer = text_.tokenizer;
  std::string_view piece = tokenizer.Piece(token);
  if (piece.empty()) return {};
  if (tokenizer.IsControl(token)) {
    // Without its markers, reasoning would run into the answer.
    const bool prints = std::ranges::count(shown_markers_, piece) > 0;
    return parser_.PushToken(piece, /*is_control=*/!prints);
  }
  if (std::exchange(drops_first_space_, false) && piece.starts_with(' ')) piece.remove_prefix(1);
  return tokenizer.IsAdded(token) ? parser_.PushToken(piece, /*is_control=*/false)
                                  : parser_.PushText(piece);
}

void ReplyWriter::Append(ReplyDelta delta, Event& event) {
  event.reasoning += delta.reasoning_content;
  event.text += delta.content;
  auto whole = delta.tool_calls.begin();  // Each has one last piece.
  for (CallPiece& piece : delta.call_pieces) {
    if (!piece.name.empty()) piece.id = call_id_ = NewToolCallId();
    if (piece.is_last) {
      whole->id = call_id_;
      event.tool_calls.push_back(std::move(*whole++));
      has_called_ = true;
    }
    event.call_pieces.push_back(std::move(piece));
  }
}

}  // namespace plimsoll
