#include "text/reply/reply_parser.h"

#include <algorithm>
#include <utility>

#include "text/reply/tool_calls.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// Where the end of `text` may turn out to be the start of `marker`; its size if nowhere.
size_t PossibleStart(std::string_view text, std::string_view marker) {
  size_t start = text.size() - std::min(text.size(), marker.size());
  while (!marker.starts_with(text.substr(start))) ++start;
  return start;
}

}  // namespace

ReplyParser::ReplyParser(ReplyFormat format)
    : format_(std::move(format)),
      syntax_(FindCallSyntax(format_.tool_style)),
      state_(format_.starts_in_reasoning ? State::kReasoning
             : format_.parse_reasoning   ? State::kStart
                                         : State::kBoundary),
      after_marker_(format_.starts_in_reasoning) {}

ReplyDelta ReplyParser::Push(std::string_view text) {
  pending_ += text;
  return Drain();
}

ReplyDelta ReplyParser::Finish() {
  finished_ = true;
  return Drain();
}

ReplyDelta ReplyParser::Drain() {
  ReplyDelta delta;
  for (bool changed = true; changed;) {
    if (after_marker_) {
      Take(pending_.size() - TrimBlanksLeft(pending_).size());
      if (pending_.empty()) break;
      after_marker_ = false;
    }
    switch (state_) {
      case State::kStart:
        changed = ReadStart();
        break;
      case State::kReasoning:
        changed = ReadReasoning(delta);
        break;
      case State::kBoundary:
        changed = ReadBoundary();
        break;
      case State::kContent:
        changed = ReadContent(delta);
        break;
      case State::kCall:
        changed = ReadCall(delta);
        break;
    }
  }
  return delta;
}

std::string ReplyParser::Take(size_t size) {
  std::string taken = pending_.substr(0, size);
  pending_.erase(0, size);
  return taken;
}

void ReplyParser::HoldBlanks() {
  blanks_ += Take(pending_.size() - TrimBlanksLeft(pending_).size());
}

// Moves text to `out`, and returns whether `pending_` now starts with the marker. White space
// before a marker, or before what may become one, waits in `blanks_`.
bool ReplyParser::ReleaseUntil(std::string_view marker, std::string& out) {
  const size_t found = pending_.find(marker);
  if (found == kNowhere && finished_) {
    out += std::exchange(blanks_, {}) + Take(pending_.size());
    return false;
  }
  const size_t end = found != kNowhere ? found : PossibleStart(pending_, marker);
  const size_t solid = TrimBlanksRight({pending_.data(), end}).size();
  if (solid > 0) out += std::exchange(blanks_, {}) + Take(solid);
  blanks_ += Take(end - solid);
  return found != kNowhere;
}

void ReplyParser::PassMarker(size_t size, State next) {
  Take(size);
  blanks_.clear();
  after_marker_ = true;
  state_ = next;
}

bool ReplyParser::ReadStart() {
  HoldBlanks();
  if (pending_.starts_with(kThinkOpen)) {
    PassMarker(kThinkOpen.size(), State::kReasoning);
    return true;
  }
  if (kThinkOpen.starts_with(pending_) && !finished_) return false;
  state_ = State::kBoundary;
  return true;
}

bool ReplyParser::ReadReasoning(ReplyDelta& delta) {
  if (!ReleaseUntil(kThinkClose, delta.reasoning_content)) return false;
  PassMarker(kThinkClose.size(), State::kBoundary);
  return true;
}

bool ReplyParser::ReadBoundary() {
  state_ = State::kContent;
  if (syntax_ == nullptr || !syntax_->may_start_bare) return true;
  HoldBlanks();
  if (pending_.starts_with('{')) state_ = State::kCall;
  if (pending_.empty() && !finished_) state_ = State::kBoundary;
  return state_ != State::kBoundary;
}

bool ReplyParser::ReadContent(ReplyDelta& delta) {
  if (syntax_ == nullptr) {
    delta.content += std::exchange(blanks_, {}) + Take(pending_.size());
    return false;
  }
  if (!ReleaseUntil(syntax_->opener, delta.content)) return false;
  state_ = State::kCall;
  return true;
}

bool ReplyParser::ReadCall(ReplyDelta& delta) {
  const std::string_view text = pending_;
  const size_t begin = text.starts_with(syntax_->opener) ? syntax_->opener.size() : 0;
  const std::string_view terminator = syntax_->closer.empty() ? syntax_->opener : syntax_->closer;
  const size_t end = scan_.Find(text.substr(begin), terminator, syntax_->has_json_strings);
  if (end == kNowhere && !finished_) return false;
  scan_ = {};
  // A model may stop, or be stopped, just before the closer.
  const size_t size = end == kNowhere ? text.size() : begin + end + syntax_->closer.size();
  const std::vector<ToolCall> calls = syntax_->parse(text.substr(begin, end), format_);
  if (calls.empty()) {
    delta.content += std::exchange(blanks_, {}) + Take(size);
    state_ = State::kContent;
  } else {
    delta.tool_calls.insert(delta.tool_calls.end(), calls.begin(), calls.end());
    PassMarker(size, State::kContent);
  }
  return true;
}

size_t ReplyParser::Scan::Find(std::string_view body, std::string_view terminator,
                               bool skip_strings) {
  for (; offset < body.size(); ++offset) {
    const std::string_view rest = body.substr(offset);
    if (!in_string && rest.starts_with(terminator)) return offset;
    if (!in_string && terminator.starts_with(rest)) break;
    // No JSON string holds a line end, so a stray quote spoils one line at most.
    if (rest[0] == '\n') in_string = false;
    if (rest[0] == '"' && !escaped && skip_strings) in_string = !in_string;
    escaped = in_string && rest[0] == '\\' && !escaped;
  }
  return kNowhere;
}

std::string_view VisiblePiece(const TextModel& model, const ReplyFormat& format, int32_t token) {
  const std::string_view piece = model.tokenizer.Piece(token);
  if (!model.tokenizer.IsControl(token)) return piece;
  const CallSyntax* syntax = FindCallSyntax(format.tool_style);
  const bool marks_call =
      syntax != nullptr && (piece == syntax->opener || piece == syntax->closer ||
                            std::ranges::count(syntax->inner_markers, piece) > 0);
  const bool marks_reasoning = (format.parse_reasoning || format.starts_in_reasoning) &&
                               (piece == kThinkOpen || piece == kThinkClose);
  return marks_call || marks_reasoning ? piece : std::string_view();
}

}  // namespace plimsoll
