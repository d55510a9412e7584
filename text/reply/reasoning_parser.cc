#include "text/reply/reasoning_parser.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "text/reply/call_parser.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

// Of the call openers in reasoning that never closed, how many of the last may start the answer.
constexpr size_t kMaxFinalCalls = 32;

size_t LeadingBlanks(const ReplyText& text) {
  return text.size() - TrimBlanksLeft(text.str()).size();
}

}  // namespace

ReasoningParser::ReasoningParser(TaggedFormat format) : format_(std::move(format)) {
  if (format_.reasoning.empty()) state_ = State::kAnswer;
  after_marker_ = format_.open_reasoning.has_value();
}

ReasoningParser::Sorted ReasoningParser::Push(const ReplyText& text) {
  const bool decides_nothing = pending_.IsMoreWhiteSpace(text);
  pending_.Append(text);
  return decides_nothing ? Sorted() : Drain();
}

ReasoningParser::Sorted ReasoningParser::Finish(ReplyEnd end) {
  finished_ = true;
  is_final_ = end == ReplyEnd::kEndToken;
  return Drain();
}

ReasoningParser::Sorted ReasoningParser::Drain() {
  Sorted sorted;
  for (bool has_more = true; has_more;) {
    if (after_marker_) pending_.Take(LeadingBlanks(pending_));
    if (pending_.empty()) break;
    after_marker_ = false;
    has_more = state_ == State::kStart       ? ReadStart()
               : state_ == State::kLabel     ? ReadLabel()
               : state_ == State::kReasoning ? ReadReasoning(sorted)
                                             : ReadAnswer(sorted);
  }
  return sorted;
}

void ReasoningParser::PassMarker(size_t size, State next) {
  pending_.Take(size);
  searched_ = 0;
  is_holding_ = false;
  after_marker_ = true;
  state_ = next;
}

void ReasoningParser::Open(const ReasoningMarkers& markers, bool by_token) {
  markers_ = markers;
  needs_token_ = by_token && markers.closer_is_token;
  state_ = State::kReasoning;
}

// An opener counts even if the prompt has one, and a closer even if nothing is open.
bool ReasoningParser::ReadStart() {
  const size_t blanks = LeadingBlanks(pending_);
  const std::string_view text = pending_.str().substr(blanks);
  bool is_undecided = false;
  for (const ReasoningMarkers& markers : format_.reasoning) {
    if (text.starts_with(markers.opener)) {
      Open(markers, pending_.IsToken(blanks));
      PassMarker(blanks + markers.opener.size(), State::kLabel);
      return true;
    }
    if (text.starts_with(markers.closer) && pending_.IsToken(blanks)) {
      PassMarker(blanks + markers.closer.size(), State::kAnswer);
      return true;
    }
    is_undecided |= markers.opener.starts_with(text);
  }
  if (is_undecided && !finished_) return false;
  state_ = State::kAnswer;
  if (format_.open_reasoning) Open(*format_.open_reasoning, /*by_token=*/true);
  return true;
}

// The label counts only as a word of its own: reasoning may start with "thoughts".
bool ReasoningParser::ReadLabel() {
  const std::string_view text = pending_.str();
  const std::string& label = markers_.label;
  if (label.starts_with(text) && !finished_) return false;
  const size_t word = std::min(text.find_first_of(" \t\r\n<"), text.size());
  const bool is_cut_off = finished_ && !is_final_ && label.starts_with(text);
  PassMarker(text.substr(0, word) == label || is_cut_off ? word : 0, State::kReasoning);
  return true;
}

size_t ReasoningParser::FindCloser() const {
  size_t found = pending_.str().find(markers_.closer, searched_);
  while (found != std::string::npos && needs_token_ && !pending_.IsToken(found)) {
    found = pending_.str().find(markers_.closer, found + 1);
  }
  return found;
}

// How much of `pending_` is reasoning whatever comes next.
size_t ReasoningParser::DecidedSize() {
  if (is_holding_) return 0;
  const CallSyntax* syntax = FindCallSyntax(format_.tool_style);
  const std::string_view text = pending_.str();
  size_t size = 0;
  for (; size < text.size(); ++size) {
    Match match = MatchStart(text.substr(size), markers_.closer);
    if (syntax != nullptr) match = std::max(match, MatchStart(text.substr(size), syntax->opener));
    is_holding_ = match == Match::kYes;
    if (match != Match::kNo) break;
  }
  return TrimBlanksRight(text.substr(0, size)).size();
}

void ReasoningParser::EndReasoningAt(size_t offset, size_t marker_size, Sorted& sorted) {
  sorted.reasoning += TrimBlanksRight(pending_.str().substr(0, offset));
  PassMarker(offset + marker_size, State::kAnswer);
}

bool ReasoningParser::ReadReasoning(Sorted& sorted) {
  if (const size_t found = FindCloser(); found != std::string::npos) {
    EndReasoningAt(found, markers_.closer.size(), sorted);
    return true;
  }
  if (is_final_ && RecoverAnswer(sorted)) return true;
  sorted.reasoning += pending_.Take(finished_ ? pending_.size() : DecidedSize()).str();
  searched_ = pending_.size() - std::min(pending_.size(), markers_.closer.size());
  return false;
}

// For a reply that ended with its reasoning still open.
bool ReasoningParser::RecoverAnswer(Sorted& sorted) {
  if (const size_t calls = FindFinalCalls(); calls != std::string::npos) {
    const std::string_view before = TrimBlanksRight(pending_.str().substr(0, calls));
    if (before.find(markers_.closer) == std::string::npos) {
      EndReasoningAt(calls, 0, sorted);
      return true;
    }
  }
  const size_t spelled = pending_.str().rfind(markers_.closer);
  if (spelled != std::string::npos) EndReasoningAt(spelled, markers_.closer.size(), sorted);
  return spelled != std::string::npos;
}

// Where the calls begin that `pending_` ends in. Calls that more thought follows were drafts.
size_t ReasoningParser::FindFinalCalls() const {
  const CallSyntax* syntax = FindCallSyntax(format_.tool_style);
  if (syntax == nullptr) return std::string::npos;
  std::vector<size_t> openers;
  for (size_t at = 0; (at = pending_.str().find(syntax->opener, at)) != std::string::npos; ++at) {
    if (pending_.IsToken(at) || !format_.call_markers_are_tokens) openers.push_back(at);
  }
  for (size_t i = openers.size() - std::min(openers.size(), kMaxFinalCalls); i < openers.size();
       ++i) {
    ReplyText rest = pending_;
    rest.Take(openers[i]);
    CallParser parser(format_);
    ReplyDelta delta;
    parser.Push(rest, delta);
    parser.Finish(ReplyEnd::kEndToken, delta);
    if (!delta.tool_calls.empty() && delta.content.empty()) return openers[i];
  }
  return std::string::npos;
}

// In an answer, markers are text, unless they are control tokens, which cannot be meant as text.
bool ReasoningParser::ReadAnswer(Sorted& sorted) {
  for (size_t at = 0; at < pending_.size(); ++at) {
    if (pending_.origin(at) != ReplyText::kControlToken) continue;
    for (const ReasoningMarkers& markers : format_.reasoning) {
      const bool opens = pending_.str().substr(at).starts_with(markers.opener);
      if (!opens && !pending_.str().substr(at).starts_with(markers.closer)) continue;
      sorted.answer.Append(pending_.Take(at));
      pending_.Take((opens ? markers.opener : markers.closer).size());
      searched_ = 0;
      if (opens) Open(markers, /*by_token=*/true);
      if (opens && !markers.label.empty()) PassMarker(0, State::kLabel);
      return true;
    }
  }
  sorted.answer.Append(pending_.Take());
  return false;
}

}  // namespace plimsoll
