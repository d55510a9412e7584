#ifndef PLIMSOLL_TEXT_REPLY_REASONING_PARSER_H_
#define PLIMSOLL_TEXT_REPLY_REASONING_PARSER_H_

#include <cstddef>
#include <string>

#include "text/reply/reply_format.h"
#include "text/reply/reply_text.h"

namespace plimsoll {

// Sorts a reply, as it streams, into reasoning and the answer. Only markers and the white space
// around them are dropped.
//
// Reasoning that a token opened is closed by a token. Models sometimes never write that token: they
// spell the closer out, or go straight on to a tool call. Both are also things that they merely
// think about, so what follows either is held until the closer comes or the reply ends.
class ReasoningParser {
 public:
  struct Sorted {
    std::string reasoning;
    ReplyText answer;
  };

  explicit ReasoningParser(TaggedFormat format);

  Sorted Push(const ReplyText& text);
  Sorted Finish(ReplyEnd end);

 private:
  enum class State {
    kStart,  // Nothing but white space so far: an opener may come.
    kLabel,  // An opener has come, and the word that belongs to it may follow.
    kReasoning,
    kAnswer,
  };

  Sorted Drain();
  // Each takes what it can of `pending_`, and returns whether there may be more to take.
  bool ReadStart();
  bool ReadLabel();
  bool ReadReasoning(Sorted& sorted);
  bool ReadAnswer(Sorted& sorted);

  void Open(const ReasoningMarkers& markers, bool by_token);
  void PassMarker(size_t size, State next);
  size_t FindCloser() const;
  size_t DecidedSize();
  bool RecoverAnswer(Sorted& sorted);
  size_t FindFinalCalls() const;
  void EndReasoningAt(size_t offset, size_t marker_size, Sorted& sorted);

  const TaggedFormat format_;
  State state_ = State::kStart;
  ReasoningMarkers markers_;  // Of the open reasoning.
  bool needs_token_ = false;  // To close it.
  ReplyText pending_;
  size_t searched_ = 0;        // Of `pending_`, for the closer.
  bool is_holding_ = false;    // `pending_` starts with a spelled closer or a call.
  bool after_marker_ = false;  // White space is being dropped.
  bool finished_ = false;
  bool is_final_ = false;  // The model itself ended the reply.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_REASONING_PARSER_H_
