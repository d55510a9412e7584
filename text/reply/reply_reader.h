#ifndef PLIMSOLL_TEXT_REPLY_REPLY_READER_H_
#define PLIMSOLL_TEXT_REPLY_REPLY_READER_H_

#include <string>
#include <string_view>
#include <vector>

#include "text/conversation.h"
#include "text/reply/reply_text.h"

namespace plimsoll {

struct ReplyDelta {
  std::string content;
  std::string reasoning_content;
  std::vector<ToolCall> tool_calls;  // Whole calls. Their ids are left for the caller.
  // The same calls for a stream. Where one is cut into pieces depends on how the text is cut.
  std::vector<CallPiece> call_pieces;
};

// One format's state while it reads one reply. Only ReplyParser drives it.
//
// A reader adds to `delta` what has been decided, and the sum of its deltas does not depend on how
// the text is cut. It searches all but the reasoning for stop strings. What starts like a call and
// is none comes out as content.
class ReplyReader {
 public:
  virtual ~ReplyReader() = default;

  // Whether an added or control token that is spelled so means something in this format.
  virtual bool IsMarker(std::string_view spelling) const = 0;

  // `piece` is not empty. It is whole characters that were spelled, one marker, or a hidden token.
  virtual void Read(std::string_view piece, ReplyText::Origin origin, ReplyDelta& delta) = 0;
  virtual void Finish(ReplyEnd end, ReplyDelta& delta) = 0;

  // The stop string that has appeared, or empty.
  virtual std::string_view stop_string() const = 0;
  bool stopped() const { return !stop_string().empty(); }
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_REPLY_READER_H_
