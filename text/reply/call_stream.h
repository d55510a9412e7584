#ifndef PLIMSOLL_TEXT_REPLY_CALL_STREAM_H_
#define PLIMSOLL_TEXT_REPLY_CALL_STREAM_H_

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "text/reply/json_draft.h"
#include "text/reply/reply_reader.h"
#include "text/reply/tool_calls.h"
#include "text/reply/xml_draft.h"

namespace plimsoll {

// Gives a reader's calls to its deltas, both whole and in pieces.
//
// Only the end of a call shows whether it can be read, but an editor wants a long file while it is
// written. So a call that starts in the usual way, with an offered tool's name, is drafted: its
// arguments go out as they come, all but the last brace. That follows only if the reader accepts
// the call, so the pieces of a broken one never add up to JSON.
class CallStream {
 public:
  explicit CallStream(std::shared_ptr<const ToolSchemas> tools) : tools_(std::move(tools)) {}

  // `call` is what has been written, from its opener on. Until Reset, it only grows.
  void Draft(const ReplyText& call, const CallSyntax& syntax, ReplyDelta& delta);
  // The same for a call whose name is written apart from its JSON.
  void DraftArguments(std::string_view name, const ReplyText& arguments, ReplyDelta& delta);

  // Adds a call that has been read. It finishes the draft, if that was of it.
  void Complete(ToolCall call, ReplyDelta& delta);
  // Forgets the draft, which stays unfinished.
  void Reset();

 private:
  void Advance(const ReplyText& text, ReplyDelta& delta);

  std::shared_ptr<const ToolSchemas> tools_;
  std::variant<std::monostate, JsonDraft, XmlDraft> draft_;
  ToolCall given_;  // The draft's name, and its arguments so far.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_CALL_STREAM_H_
