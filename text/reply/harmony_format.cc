#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "text/jinja/print.h"
#include "text/marked_text.h"
#include "text/reply/call_stream.h"
#include "text/reply/harmony_header.h"
#include "text/reply/loose_json.h"
#include "text/reply/reply_format.h"
#include "text/reply/reply_reader.h"
#include "text/reply/stop_filter.h"
#include "text/reply/tool_calls.h"
#include "text/reply/tool_schemas.h"
#include "text/tokenizer/tokenizer.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

// Empty unless `body` is one object. Only a model that ended it may have left brackets open.
std::optional<ToolCall> ReadHarmonyCall(std::string_view recipient, std::string_view body,
                                        const ToolSchemas& tools, ReplyEnd end) {
  constexpr std::string_view kNamespace = "functions.";
  std::string_view name = tools.Resolve(recipient);
  if (name.starts_with(kNamespace) && !tools.Has(name)) name.remove_prefix(kNamespace.size());
  if (!IsFunctionName(name)) return std::nullopt;
  const bool is_final = end == ReplyEnd::kEndToken;
  body = TrimBlanksLeft(body);
  if (body.empty() && is_final) body = "{}";
  try {
    const jinja::Value arguments = TakeLooseJson(body, /*closer=*/{}, is_final);
    const bool is_all = body.find_first_not_of(" \t\r\n}]") == std::string::npos;
    if (!arguments.is_dict() || !is_all) return std::nullopt;
    return ToolCall{.name = std::string(name), .arguments_json = jinja::ToJson(arguments).str()};
  } catch (const jinja::Error&) {
    return std::nullopt;  // Too large for the interpreter's values.
  }
}

// Joins the messages of one kind, with a blank line between them.
class JoinedMessages {
 public:
  void Write(std::string_view text, std::string& out) {
    if (text.empty()) return;
    if (std::exchange(needs_break_, false)) out += "\n\n";
    out += text;
    has_text_ = true;
  }
  void EndMessage() { needs_break_ = has_text_; }

 private:
  bool has_text_ = false;
  bool needs_break_ = false;
};

// A message with a recipient is a call, on whichever channel. Of the rest, analysis is reasoning,
// and all else is content: the final answer, and the commentary that announces a call.
class HarmonyReader : public ReplyReader {
 public:
  HarmonyReader(const HarmonyFormat& format, const std::vector<std::string>& stop_strings)
      : tools_(format.tools),
        markers_are_tokens_(format.markers_are_tokens),
        stops_(stop_strings),
        calls_(format.tools) {
    ReplyDelta of_prompt;
    FindSpelledMarkers(format.open_header, of_prompt);
  }

  bool IsMarker(std::string_view spelling) const override {
    return std::ranges::count(harmony::kMarkers, spelling) > 0;
  }

  void Read(std::string_view piece, ReplyText::Origin origin, ReplyDelta& delta) override {
    if (origin == ReplyText::kSpelled) {
      markers_are_tokens_ ? ReadText(piece, delta) : FindSpelledMarkers(piece, delta);
      return;
    }
    ReadText(std::exchange(undecided_, {}), delta);
    if (origin == ReplyText::kHidden) {
      Deliver(stops_.Push(ReplyText(piece, origin)), delta);
    } else {
      ReadMarker(piece, delta);
    }
  }

  void Finish(ReplyEnd end, ReplyDelta& delta) override {
    ReadText(std::exchange(undecided_, {}), delta);
    EndMessage(stopped() ? ReplyEnd::kCutOff : end, delta);
  }

  std::string_view stop_string() const override { return stops_.stop_string(); }

 private:
  enum class Part { kHeader, kReasoning, kContent, kCall };

  void FindSpelledMarkers(std::string_view piece, ReplyDelta& delta) {
    const std::string text = std::exchange(undecided_, {}).append(piece);
    for (std::string_view rest = text; !rest.empty();) {
      const auto* marker = std::ranges::find_if(harmony::kMarkers, [&](std::string_view each) {
        return MatchStart(rest, each) != Match::kNo;
      });
      if (marker == std::end(harmony::kMarkers)) {
        const std::string_view plain = rest.substr(0, rest.find('<', 1));
        ReadText(plain, delta);
        rest.remove_prefix(plain.size());
      } else if (rest.starts_with(*marker)) {
        ReadMarker(*marker, delta);
        rest.remove_prefix(marker->size());
      } else {
        undecided_ = std::exchange(rest, {});
      }
    }
  }

  void ReadText(std::string_view text, ReplyDelta& delta) {
    if (text.empty() || stopped()) return;
    if (part_ == Part::kHeader) {
      header_.AddText(text);
      if (!header_.IsPlausible()) TakeHeaderAsContent(delta);
    } else if (part_ == Part::kReasoning) {
      reasoning_.Write(text, delta.reasoning_content);
    } else {
      Deliver(stops_.Push(ReplyText(text)), delta);
    }
  }

  void ReadMarker(std::string_view marker, ReplyDelta& delta) {
    using harmony::kChannel, harmony::kConstrain, harmony::kMessage, harmony::kStart;
    if (stopped()) return;
    if (marker != kChannel && marker != kConstrain && marker != kMessage) {
      EndMessage(ReplyEnd::kEndToken, delta);
      if (marker == kStart) header_.AddMarker(marker);
    } else if (part_ == Part::kCall) {
      ReadText(marker, delta);  // An argument may hold it.
    } else if (part_ == Part::kHeader && marker == kMessage) {
      part_ = !header_.Recipient().empty() ? Part::kCall
              : header_.IsReasoning()      ? Part::kReasoning
                                           : Part::kContent;
    } else if (part_ == Part::kHeader) {
      header_.AddMarker(marker);
    } else if (marker == kChannel) {
      EndMessage(ReplyEnd::kEndToken, delta);  // The model left out <|end|> and <|start|>.
      header_.AddMarker(marker);
    }
  }

  void TakeHeaderAsContent(ReplyDelta& delta) {
    part_ = Part::kContent;
    Deliver(stops_.Push(ReplyText(header_.AsWritten())), delta);
  }

  // Takes what has passed the stop strings.
  void Deliver(const ReplyText& text, ReplyDelta& delta) {
    if (part_ == Part::kCall) {
      arguments_.Append(text);
      if (tools_ != nullptr) {
        calls_.DraftArguments(tools_->Resolve(header_.Recipient()), arguments_, delta);
      }
    } else {
      content_.Write(text.str(), delta.content);
    }
  }

  void EndMessage(ReplyEnd end, ReplyDelta& delta) {
    if (part_ == Part::kHeader && !header_.SaysNothing(end)) TakeHeaderAsContent(delta);
    Deliver(stops_.Flush(), delta);
    if (part_ == Part::kCall) EndCall(end, delta);
    reasoning_.EndMessage();
    content_.EndMessage();
    part_ = Part::kHeader;
    header_ = {};
    arguments_ = {};
    calls_.Reset();
  }

  void EndCall(ReplyEnd end, ReplyDelta& delta) {
    std::optional<ToolCall> call;
    if (tools_ != nullptr)
      call = ReadHarmonyCall(header_.Recipient(), arguments_.str(), *tools_, end);
    if (call) return calls_.Complete(*std::move(call), delta);
    content_.Write(TrimBlanksLeft(header_.AsWritten()), delta.content);
    content_.Write(harmony::kMessage, delta.content);
    content_.Write(arguments_.str(), delta.content);
  }

  const std::shared_ptr<const ToolSchemas> tools_;
  const bool markers_are_tokens_;
  StopFilter stops_;
  CallStream calls_;
  JoinedMessages reasoning_;
  JoinedMessages content_;
  std::string undecided_;  // What may be the start of a spelled marker.

  // Of the open message.
  Part part_ = Part::kHeader;
  harmony::Header header_;
  ReplyText arguments_;
};

}  // namespace

HarmonyFormat HarmonyFormat::For(const Tokenizer& tokenizer) {
  return {.markers_are_tokens =
              tokenizer.FindAdded(harmony::kChannel) && tokenizer.FindAdded(harmony::kMessage)};
}

// A template may choose the channel itself, as those do that turn reasoning off.
void HarmonyFormat::Follow(const MarkedText& prompt, std::shared_ptr<const ToolSchemas> offered) {
  tools = std::move(offered);
  const std::string turn = std::string(harmony::kStart).append(harmony::kRole);
  const size_t start = prompt.str().rfind(turn);
  if (start == std::string::npos || prompt.AuthorOf(start) != Author::kModel) return;
  const std::string_view rest = std::string_view(prompt.str()).substr(start + turn.size());
  const size_t body = rest.find(harmony::kMessage);
  open_header = body == std::string::npos || rest.substr(body) == harmony::kMessage ? rest : "";
}

std::vector<std::string> HarmonyFormat::ReasoningDelimiters() const {
  return {std::begin(harmony::kMarkers), std::end(harmony::kMarkers)};
}

std::unique_ptr<ReplyReader> HarmonyFormat::NewReader(
    const std::vector<std::string>& stop_strings) const {
  return std::make_unique<HarmonyReader>(*this, stop_strings);
}

}  // namespace plimsoll
