#ifndef PLIMSOLL_TEXT_REPLY_REPLY_PARSER_H_
#define PLIMSOLL_TEXT_REPLY_REPLY_PARSER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/conversation.h"
#include "text/reply/reply_format.h"
#include "text/text_model.h"

namespace plimsoll {

struct CallSyntax;

struct ReplyDelta {
  std::string content;
  std::string reasoning_content;
  std::vector<ToolCall> tool_calls;  // Whole calls. Their ids are left for the caller.
};

// Sorts a reply, as it streams, into reasoning, content and tool calls. What does not parse as a
// call comes out as content; only markers and the white space around them are dropped. The sum of
// the deltas does not depend on how the text is cut.
class ReplyParser {
 public:
  explicit ReplyParser(ReplyFormat format);

  // Given whole UTF-8, returns whole UTF-8.
  ReplyDelta Push(std::string_view text);
  ReplyDelta Finish();

 private:
  enum class State {
    kStart,  // Nothing but white space so far: <think> may come.
    kReasoning,
    kBoundary,  // Before the content: a bare call may come.
    kContent,
    kCall,  // `pending_` starts with a call's opener, or with a bare call.
  };

  // The search for the end of a call, which goes on where it stopped as the body grows.
  struct Scan {
    size_t Find(std::string_view body, std::string_view terminator, bool skip_strings);

    size_t offset = 0;
    bool in_string = false;
    bool escaped = false;
  };

  ReplyDelta Drain();
  // Each takes what it can of `pending_`, and returns whether the state changed.
  bool ReadStart();
  bool ReadReasoning(ReplyDelta& delta);
  bool ReadBoundary();
  bool ReadContent(ReplyDelta& delta);
  bool ReadCall(ReplyDelta& delta);

  bool ReleaseUntil(std::string_view marker, std::string& out);
  void PassMarker(size_t size, State next);
  void HoldBlanks();
  std::string Take(size_t size);

  ReplyFormat format_;
  const CallSyntax* syntax_;  // Null if no calls are expected.
  State state_;
  std::string pending_;
  std::string blanks_;  // What came before `pending_`: dropped if a marker follows.
  Scan scan_;
  bool after_marker_;  // White space is being dropped.
  bool finished_ = false;
};

// What a generated token adds to the reply: its piece, or nothing for a control token, unless that
// is a marker which ReplyParser needs for `format`.
std::string_view VisiblePiece(const TextModel& model, const ReplyFormat& format, int32_t token);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_REPLY_PARSER_H_
