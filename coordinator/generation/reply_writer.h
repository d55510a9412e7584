#ifndef PLIMSOLL_COORDINATOR_GENERATION_REPLY_WRITER_H_
#define PLIMSOLL_COORDINATOR_GENERATION_REPLY_WRITER_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/request/request.h"
#include "coordinator/scheduling/dispatcher.h"
#include "text/reply/reply_parser.h"
#include "text/reply/text_stream.h"
#include "text/text_model.h"

namespace plimsoll {

// Turns one choice's tokens into text, reasoning and tool calls. Characters are decoded, the
// reasoning is set apart, the rest is searched for stop strings, and what passes is read for calls.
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
  void AppendToken(int32_t token, Event& event);
  void AppendSorted(const ReplyDelta& delta, Event& event);
  void AppendReleased(std::string_view released, Event& event);
  void AppendParsed(ReplyDelta delta, Event& event);

  const TextModel& text_;
  const ReplyFormat format_;
  const bool with_logprobs_;
  const std::vector<std::string> stop_strings_;
  bool drops_first_space_;
  TextStream characters_;
  ReplyParser reasoning_parser_;
  TextStream stops_;
  std::vector<bool> hidden_;  // For each byte that `stops_` holds: it spells a control token.
  ReplyParser call_parser_;
  std::optional<int32_t> unreported_first_token_;
  bool has_called_ = false;
  bool finished_ = false;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_GENERATION_REPLY_WRITER_H_
