#include "text/reply/reply_parser.h"

#include <algorithm>
#include <utility>

#include "text/utf8.h"

namespace plimsoll {

ReplyParser::ReplyParser(const ReplyFormat& format, std::vector<std::string> stop_strings)
    : stop_strings_(std::move(stop_strings)), reader_(NewReplyReader(format, stop_strings_)) {}

ReplyDelta ReplyParser::PushText(std::string_view piece) {
  ReplyDelta delta;
  Read(characters_.Push(piece), ReplyText::kSpelled, delta);
  return delta;
}

ReplyDelta ReplyParser::PushToken(std::string_view spelling, bool is_control) {
  const bool is_marker = reader_->IsMarker(spelling);
  if (!is_marker && !is_control) return PushText(spelling);
  ReplyDelta delta;
  if (is_marker) {
    Read(characters_.Finish(), ReplyText::kSpelled, delta);
    Read(spelling, is_control ? ReplyText::kControlToken : ReplyText::kAddedToken, delta);
    return delta;
  }
  // A control token prints nothing, but a stop string may spell it.
  const auto spells_it = [&](const std::string& stop) {
    return stop.find(spelling) != std::string::npos;
  };
  if (std::ranges::any_of(stop_strings_, spells_it) && CheckUtf8(spelling).ok()) {
    Read(spelling, ReplyText::kHidden, delta);
  }
  return delta;
}

ReplyDelta ReplyParser::Finish(ReplyEnd end) {
  ReplyDelta delta;
  Read(characters_.Finish(), ReplyText::kSpelled, delta);
  reader_->Finish(end, delta);
  return delta;
}

void ReplyParser::Read(std::string_view piece, ReplyText::Origin origin, ReplyDelta& delta) {
  if (!piece.empty() && !stopped()) reader_->Read(piece, origin, delta);
}

}  // namespace plimsoll
