#ifndef PLIMSOLL_TEXT_REPLY_CALL_PARSER_H_
#define PLIMSOLL_TEXT_REPLY_CALL_PARSER_H_

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "text/reply/call_stream.h"
#include "text/reply/reply_format.h"
#include "text/reply/reply_reader.h"
#include "text/reply/reply_text.h"
#include "text/reply/tool_calls.h"

namespace plimsoll {

// Sorts an answer, as it streams, into content and tool calls. What does not parse as a call comes
// out as content; only markers and the white space around them are dropped.
//
// A well-formed call comes out at its closer. One with a slip waits for the end of the reply, since
// only that shows whether a tag is missing or still to come.
class CallParser {
 public:
  explicit CallParser(const TaggedFormat& format);

  void Push(const ReplyText& text, ReplyDelta& delta);
  void Finish(ReplyEnd end, ReplyDelta& delta);

 private:
  void Drain(ReplyDelta& delta);
  ReplyText Take(size_t size);
  // Each takes what it can of `pending_`, and returns whether `in_call_` changed.
  bool ReadContent(ReplyDelta& delta);
  bool ReadCall(ReplyDelta& delta);

  Match StartsCall(size_t offset) const;
  Match StartsBareCall(std::string_view text) const;
  Match StartsMistralName(std::string_view text) const;
  bool HasRealOpener(size_t offset) const;
  void Release(char byte, ReplyDelta& delta);
  CallBlock FindBlock();
  bool IsMeantAsCall(const CallBlock& block) const;
  bool IsLikelyCall() const;
  size_t SizeOfFailedCall() const;

  const CallSyntax* syntax_;  // Null if no calls are expected.
  std::shared_ptr<const ToolSchemas> tools_;
  bool markers_are_tokens_;
  bool calls_are_constrained_;
  CallStream stream_;

  ReplyText pending_;
  std::string blanks_;  // What came before `pending_`: dropped if a call follows.
  bool finished_ = false;
  bool is_final_ = false;  // The model itself ended the reply.

  // What the content so far says about a call that lacks its opener.
  bool at_start_ = true;  // No content has come since the answer's start or the last call.
  bool after_call_ = false;
  bool in_code_ = false;         // An odd number of backticks has come.
  bool quotes_markers_ = false;  // The model has spelled out an opener, to talk about it.

  bool in_call_ = false;  // `pending_` starts with what may be a call.
  size_t searched_ = 0;   // Of `pending_`, for that call's end.
  int failed_ends_ = 0;
  bool has_seen_end_ = false;
  // No end comes earlier in `pending_`. Many calls that lack theirs share one search.
  size_t first_end_ = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_CALL_PARSER_H_
