#include "text/reply/call_parser.h"

#include <algorithm>
#include <utility>

#include "text/reply/named_call.h"
#include "text/reply/tool_schemas.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

// A call is parsed again at each closer inside it. After this many it waits for the reply's end.
constexpr int kMaxFailedEnds = 64;

constexpr std::string_view kXmlBodyStart = "<function=";
constexpr std::string_view kJsonBodyStarts[] = {
    "{\"name\"",     "{'name'",        "{{\"name\"",      "[{\"name\"",
    "{\"function\"", "{\"arguments\"", "{\"parameters\"", "{\"type\":\"function\"",
    "{\"id\""};

// Enough of the start of `text` to compare with markers, without white space.
std::string SolidStart(std::string_view text) {
  constexpr size_t kEnough = 64;
  std::string solid;
  for (size_t i = 0; i < text.size() && solid.size() < kEnough; ++i) {
    solid += TrimBlanksLeft(text.substr(i, 1));
  }
  return solid;
}

Match StartsBody(std::string_view solid, const CallSyntax& syntax) {
  Match match = MatchStart(solid, kXmlBodyStart);
  if (!syntax.body_start.empty()) match = std::max(match, MatchStart(solid, syntax.body_start));
  for (const std::string_view start : kJsonBodyStarts) {
    match = std::max(match, MatchStart(solid, start));
  }
  return match;
}

Match StartsWrappedBody(std::string_view solid, std::string_view wrapper,
                        const CallSyntax& syntax) {
  const Match match = MatchStart(solid, wrapper);
  return match == Match::kYes ? StartsBody(solid.substr(wrapper.size()), syntax) : match;
}

}  // namespace

CallParser::CallParser(const TaggedFormat& format)
    : syntax_(FindCallSyntax(format.tool_style)),
      tools_(format.tools),
      markers_are_tokens_(format.call_markers_are_tokens),
      calls_are_constrained_(format.calls_are_constrained),
      stream_(format.tools) {}

void CallParser::Push(const ReplyText& text, ReplyDelta& delta) {
  if (syntax_ == nullptr) {
    delta.content += text.str();
    return;
  }
  const bool decides_nothing = text.empty() || pending_.IsMoreWhiteSpace(text);
  pending_.Append(text);
  if (!decides_nothing) Drain(delta);
}

void CallParser::Finish(ReplyEnd end, ReplyDelta& delta) {
  if (syntax_ == nullptr) return;
  finished_ = true;
  is_final_ = end == ReplyEnd::kEndToken;
  Drain(delta);
  delta.content += std::exchange(blanks_, {});
}

void CallParser::Drain(ReplyDelta& delta) {
  while (in_call_ ? ReadCall(delta) : ReadContent(delta)) in_call_ = !in_call_;
  if (in_call_ && IsLikelyCall()) stream_.Draft(pending_, *syntax_, delta);
}

ReplyText CallParser::Take(size_t size) {
  first_end_ -= std::min(first_end_, size);
  return pending_.Take(size);
}

bool CallParser::ReadContent(ReplyDelta& delta) {
  const std::string_view text = pending_.str();
  Match match = Match::kNo;
  size_t offset = 0;
  while (offset < text.size()) {
    // The markers around all calls are dropped, and after a call so is one with nothing to mark.
    const std::string_view rest = text.substr(offset);
    if (!syntax_->section[0].empty()) {
      const Match bounds =
          std::max(MatchStart(rest, syntax_->section[0]), MatchStart(rest, syntax_->section[1]));
      if (bounds == Match::kMaybe && !finished_) break;
      if (bounds == Match::kYes) {
        offset += rest.find('>') + 1;
        continue;
      }
    }
    if (after_call_ && !syntax_->closer.empty()) {
      if (rest.starts_with(syntax_->closer) ||
          (finished_ && TrimBlanksRight(rest) == syntax_->opener)) {
        offset += rest.find('>') + 1;
        continue;
      }
      if (!finished_ && syntax_->closer.starts_with(rest)) break;
    }
    match = StartsCall(offset);
    if (match == Match::kYes || (match == Match::kMaybe && !finished_)) break;
    quotes_markers_ |= rest.starts_with(syntax_->opener);
    Release(text[offset++], delta);
  }
  Take(offset);
  searched_ = std::max<size_t>(first_end_, 1);
  has_seen_end_ = false;
  failed_ends_ = 0;
  return match == Match::kYes;
}

// White space waits, to be dropped if a call follows.
void CallParser::Release(char byte, ReplyDelta& delta) {
  if (TrimBlanksLeft({&byte, 1}).empty()) {
    if (!after_call_) blanks_ += byte;
    return;
  }
  delta.content += std::exchange(blanks_, {}) + byte;
  in_code_ ^= byte == '`';
  at_start_ = after_call_ = false;
}

bool CallParser::HasRealOpener(size_t offset) const {
  return pending_.str().substr(offset).starts_with(syntax_->opener) &&
         (pending_.IsToken(offset) || !markers_are_tokens_);
}

Match CallParser::StartsCall(size_t offset) const {
  const std::string_view text = pending_.str().substr(offset);
  if (TrimBlanksLeft(text.substr(0, 1)).empty()) return Match::kNo;
  if (HasRealOpener(offset)) {
    if (syntax_->closer.empty() || !syntax_->name_closer.empty()) return Match::kYes;
    // Prose may mention the tag, and should not be held back.
    const std::string_view body = TrimBlanksLeft(text.substr(syntax_->opener.size()));
    if (body.empty()) return Match::kMaybe;
    if (body.find_first_of("{[<") == 0 || !syntax_->body_start.empty()) return Match::kYes;
    if (syntax_->style != ToolCallStyle::kGlm) return MatchStart(body, "```");
    return std::max(MatchStart(body, "```"), StartsGlmCall(body));
  }
  const Match opens =
      text.size() < syntax_->opener.size() ? MatchStart(text, syntax_->opener) : Match::kNo;
  return std::max(opens, StartsBareCall(text));
}

// A call without a real opener: the whole answer, or one that follows prose and is not quoted.
Match CallParser::StartsBareCall(std::string_view text) const {
  if (calls_are_constrained_ && !(syntax_->may_start_bare && at_start_ && text.starts_with('{'))) {
    return Match::kNo;
  }
  if (at_start_) {
    const std::string solid = SolidStart(text);
    Match match =
        std::max(StartsBody(solid, *syntax_), StartsWrappedBody(solid, syntax_->opener, *syntax_));
    for (const CallWrapper& wrapper : kCallWrappers) {
      match = std::max(match, StartsWrappedBody(solid, wrapper.opener, *syntax_));
    }
    return std::max(match, StartsMistralName(text));
  }
  if (in_code_ || quotes_markers_) return Match::kNo;
  // JSON after prose is a call only if a closer follows it.
  if (text.starts_with('{') && !syntax_->closer.empty())
    return StartsBody(SolidStart(text), *syntax_);
  return MatchStart(text, kXmlBodyStart);
}

Match CallParser::StartsMistralName(std::string_view text) const {
  if (syntax_->style != ToolCallStyle::kMistral) return Match::kNo;
  if (text.starts_with(syntax_->opener)) return Match::kYes;
  const size_t end = text.find('[');
  if (end == std::string::npos) return tools_->HasPrefix(text) ? Match::kMaybe : Match::kNo;
  if (!tools_->Has(text.substr(0, end))) return Match::kNo;
  return MatchStart(text.substr(end), kMistralArguments);
}

bool CallParser::ReadCall(ReplyDelta& delta) {
  const CallBlock block = FindBlock();
  if (block.calls.empty() && !finished_) return false;
  if (!IsMeantAsCall(block)) {
    stream_.Reset();
    const ReplyText text = Take(block.calls.empty() ? SizeOfFailedCall() : block.size);
    for (const char byte : text.str()) Release(byte, delta);
    return true;
  }
  for (const ToolCall& call : block.calls) stream_.Complete(call, delta);
  Take(block.size);
  blanks_.clear();
  at_start_ = after_call_ = true;
  return true;
}

// Tries each end that has come in turn, so the result does not depend on how the text was cut.
CallBlock CallParser::FindBlock() {
  const std::string_view text = pending_.str();
  const std::string_view terminator = syntax_->closer.empty() ? syntax_->opener : syntax_->closer;
  // A model that opens with the token closes with the token.
  const bool needs_token = markers_are_tokens_ && HasRealOpener(0);
  while (failed_ends_ < kMaxFailedEnds) {
    const size_t found = text.find(terminator, searched_);
    if (found == std::string::npos) {
      searched_ = std::max(searched_, text.size() - std::min(text.size(), terminator.size()));
      if (!has_seen_end_) first_end_ = searched_;
      break;
    }
    if (!std::exchange(has_seen_end_, true)) first_end_ = found;
    searched_ = found + terminator.size();
    if (needs_token && !pending_.IsToken(found)) continue;
    CallBlock block = ReadCallBlock(pending_, searched_, *syntax_, *tools_, false);
    if (!block.calls.empty() && (block.is_closed || HasRealOpener(0))) return block;
    ++failed_ends_;
  }
  return finished_ ? ReadCallBlock(pending_, text.size(), *syntax_, *tools_, is_final_)
                   : CallBlock();
}

// Without a real opener, other signs must show that this is no example or JSON answer.
bool CallParser::IsMeantAsCall(const CallBlock& block) const {
  if (block.calls.empty()) return false;
  if (HasRealOpener(0)) return true;
  const std::string_view text = pending_.str();
  const std::string_view after = TrimBlanksLeft(text.substr(block.size));
  const bool is_whole_answer =
      at_start_ && finished_ && (after.empty() || after.starts_with(syntax_->opener));
  if (is_whole_answer && syntax_->may_start_bare && text.starts_with('{')) return true;
  const auto is_offered = [this](const ToolCall& call) { return tools_->Has(call.name); };
  return std::ranges::all_of(block.calls, is_offered) &&
         (is_whole_answer || block.is_closed || text.starts_with(kXmlBodyStart));
}

// Whether `pending_` starts as the model was taught to, so that it is worth drafting.
bool CallParser::IsLikelyCall() const {
  const std::string_view text = pending_.str();
  return HasRealOpener(0) || text.starts_with(kXmlBodyStart) ||
         (at_start_ && syntax_->may_start_bare && text.starts_with('{'));
}

// How much to release as content. An example of a call inside a broken call's arguments must not be
// taken for the next one.
size_t CallParser::SizeOfFailedCall() const {
  const std::string_view text = pending_.str();
  if (!is_final_) return text.size();
  const bool has_closer = !syntax_->closer.empty();
  size_t next = 0;
  int depth = 0;
  while ((next = text.find_first_of("<[", next + 1)) != std::string::npos) {
    const bool opens = HasRealOpener(next);
    if (opens && (!has_closer || !HasRealOpener(0))) return next;
    depth += opens;
    if (has_closer && text.substr(next).starts_with(syntax_->closer) && --depth < 0) {
      return next + syntax_->closer.size();
    }
  }
  return text.size();
}

}  // namespace plimsoll
