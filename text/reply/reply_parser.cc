#include "text/reply/reply_parser.h"

#include <algorithm>
#include <utility>

#include "text/utf8.h"

namespace plimsoll {
namespace {

std::vector<std::string> MarkersOf(const ReplyFormat& format) {
  std::vector<std::string> markers;
  for (const ReasoningMarkers& pair : format.reasoning) {
    markers.insert(markers.end(), {pair.opener, pair.closer});
  }
  if (const CallSyntax* syntax = FindCallSyntax(format.tool_style)) {
    markers.emplace_back(syntax->opener);
    markers.emplace_back(syntax->closer);
    markers.insert(markers.end(), syntax->inner_markers.begin(), syntax->inner_markers.end());
  }
  return markers;
}

}  // namespace

ReplyParser::ReplyParser(const ReplyFormat& format, std::vector<std::string> stop_strings)
    : markers_(MarkersOf(format)),
      stop_strings_(std::move(stop_strings)),
      reasoning_(format),
      stops_(stop_strings_),
      calls_(format) {}

ReplyDelta ReplyParser::PushText(std::string_view piece) {
  ReplyDelta delta;
  Route(reasoning_.Push(ReplyText(characters_.Push(piece))), delta);
  return delta;
}

ReplyDelta ReplyParser::PushToken(std::string_view spelling, bool is_control) {
  const bool is_marker = std::ranges::count(markers_, spelling) > 0;
  if (!is_marker && !is_control) return PushText(spelling);
  ReplyDelta delta;
  if (is_marker) {
    ReplyText text(characters_.Finish());
    text.Append(
        ReplyText(spelling, is_control ? ReplyText::kControlToken : ReplyText::kAddedToken));
    Route(reasoning_.Push(text), delta);
    return delta;
  }
  // A control token prints nothing, but a stop string may spell it.
  const auto spells_it = [&](const std::string& stop) {
    return stop.find(spelling) != std::string::npos;
  };
  if (std::ranges::any_of(stop_strings_, spells_it) && CheckUtf8(spelling).ok()) {
    ReadAnswer(ReplyText(spelling, ReplyText::kHidden), delta);
  }
  return delta;
}

ReplyDelta ReplyParser::Finish(ReplyEnd end) {
  ReplyDelta delta;
  Route(reasoning_.Push(ReplyText(characters_.Finish())), delta);
  Route(reasoning_.Finish(end), delta);
  PassReleased(stops_.Finish().size(), delta);
  calls_.Finish(stopped() ? ReplyEnd::kCutOff : end, delta);
  return delta;
}

void ReplyParser::Route(const ReasoningParser::Sorted& sorted, ReplyDelta& delta) {
  delta.reasoning_content += sorted.reasoning;
  ReadAnswer(sorted.answer, delta);
}

void ReplyParser::ReadAnswer(const ReplyText& text, ReplyDelta& delta) {
  held_.Append(text);
  PassReleased(stops_.Push(text.str()).size(), delta);
}

void ReplyParser::PassReleased(size_t size, ReplyDelta& delta) {
  if (size > 0) calls_.Push(held_.Take(size).Without(ReplyText::kHidden), delta);
}

}  // namespace plimsoll
