#ifndef PLIMSOLL_COORDINATOR_GENERATION_REPLY_WRITER_H_
#define PLIMSOLL_COORDINATOR_GENERATION_REPLY_WRITER_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/request/request.h"
#include "coordinator/scheduling/dispatcher.h"
#include "text/reply/reply_parser.h"
#include "text/text_model.h"

namespace plimsoll {

// A model whose tokenizer puts a space before every text, as SentencePiece does, starts its replies
// with one too. That is dropped, unless the reply goes on from a message that was begun.
bool DropsFirstSpace(const Request& request, const Tokenizer& tokenizer);

// Turns one choice's tokens into events: text, reasoning, tool calls and log-probabilities.
class ReplyWriter {
 public:
  // `text` must outlive it. `first_token` is the prompt's.
  ReplyWriter(const TextModel& text, const Request& request, const ReplyFormat& format,
              int32_t first_token);

  // Adds to `event`, and sets its finish if this token is the last. Not to be called after that.
  void Write(const SampledToken& sampled, Event& event);
  bool finished() const { return finished_; }

 private:
  Token TokenOf(const SampledToken& sampled) const;
  ReplyDelta Parse(int32_t token);
  void Append(ReplyDelta delta, Event& event);

  const TextModel& text_;
  const bool with_logprobs_;
  std::vector<std::string>
      shown_markers_;  // Control tokens that print, in a chat's unparsed reply.
  bool drops_first_space_;
  ReplyParser parser_;
  std::optional<int32_t> unreported_first_token_;
  std::string call_id_;  // Of the call whose pieces are coming.
  bool has_called_ = false;
  bool finished_ = false;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_GENERATION_REPLY_WRITER_H_
