#include <algorithm>
#include <memory>
#include <utility>

#include "text/marked_text.h"
#include "text/reply/call_parser.h"
#include "text/reply/reasoning_parser.h"
#include "text/reply/reply_format.h"
#include "text/reply/reply_reader.h"
#include "text/reply/stop_filter.h"
#include "text/tokenizer/tokenizer.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

// The reasoning is set apart, the rest is searched for stop strings, and what passes is read for
// calls.
class TaggedReader : public ReplyReader {
 public:
  TaggedReader(const TaggedFormat& format, const std::vector<std::string>& stop_strings)
      : markers_(format.ReasoningDelimiters()),
        reasoning_(format),
        stops_(stop_strings),
        calls_(format) {
    if (const CallSyntax* syntax = FindCallSyntax(format.tool_style)) {
      for (const std::string_view marker : syntax->Markers()) markers_.emplace_back(marker);
    }
  }

  bool IsMarker(std::string_view spelling) const override {
    return std::ranges::count(markers_, spelling) > 0;
  }

  void Read(std::string_view piece, ReplyText::Origin origin, ReplyDelta& delta) override {
    const ReplyText text(piece, origin);
    if (origin == ReplyText::kHidden) {
      calls_.Push(stops_.Push(text), delta);
    } else {
      Route(reasoning_.Push(text), delta);
    }
  }

  void Finish(ReplyEnd end, ReplyDelta& delta) override {
    Route(reasoning_.Finish(end), delta);
    calls_.Push(stops_.Flush(), delta);
    calls_.Finish(stopped() ? ReplyEnd::kCutOff : end, delta);
  }

  std::string_view stop_string() const override { return stops_.stop_string(); }

 private:
  void Route(const ReasoningParser::Sorted& sorted, ReplyDelta& delta) {
    delta.reasoning_content += sorted.reasoning;
    calls_.Push(stops_.Push(sorted.answer), delta);
  }

  std::vector<std::string> markers_;  // All that the format has.
  ReasoningParser reasoning_;
  StopFilter stops_;
  CallParser calls_;
};

// Only the template's own opener counts: a user's message may end in one too.
bool EndsInOpener(const MarkedText& prompt, std::string_view opener) {
  const std::string_view trimmed = TrimBlanksRight(prompt.str());
  return trimmed.ends_with(opener) &&
         prompt.AuthorOf(trimmed.size() - opener.size(), opener.size()) == Author::kModel;
}

}  // namespace

TaggedFormat TaggedFormat::For(ToolCallStyle tool_style, std::vector<ReasoningMarkers> reasoning,
                               const Tokenizer& tokenizer) {
  const CallSyntax* syntax = FindCallSyntax(tool_style);
  return {
      .tool_style = tool_style,
      .call_markers_are_tokens = syntax != nullptr && tokenizer.FindAdded(syntax->opener) &&
                                 (syntax->closer.empty() || tokenizer.FindAdded(syntax->closer)),
      .reasoning = std::move(reasoning)};
}

void TaggedFormat::Follow(const MarkedText& prompt, std::shared_ptr<const ToolSchemas> offered) {
  for (const ReasoningMarkers& markers : reasoning) {
    if (EndsInOpener(prompt, markers.opener + markers.label)) open_reasoning = markers;
  }
  tools = std::move(offered);
  if (tools == nullptr) tool_style = ToolCallStyle::kNone;
}

std::vector<std::string> TaggedFormat::ReasoningDelimiters() const {
  std::vector<std::string> delimiters;
  for (const ReasoningMarkers& pair : reasoning) {
    delimiters.insert(delimiters.end(), {pair.opener, pair.closer});
  }
  return delimiters;
}

std::unique_ptr<ReplyReader> TaggedFormat::NewReader(
    const std::vector<std::string>& stop_strings) const {
  return std::make_unique<TaggedReader>(*this, stop_strings);
}

}  // namespace plimsoll
