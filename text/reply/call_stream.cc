#include "text/reply/call_stream.h"

#include <utility>

#include "text/reply/gemma_call.h"
#include "text/reply/named_call.h"
#include "text/reply/tool_schemas.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

constexpr size_t kMaxHeadBytes = 512;

// Reads what comes before a call's arguments, in each style's own form and with no slip.
class CallHeadReader {
 public:
  explicit CallHeadReader(std::string_view call) : rest_(call.substr(0, kMaxHeadBytes)) {}

  // The function's name. Empty if the head is not all there, or is written otherwise.
  std::string_view ReadName(const CallSyntax& syntax) {
    Skip(syntax.opener);
    if (Skip("<function=")) {
      const std::string_view name = TakeWord();
      return Skip(">") && (Sees("{") || Sees("<")) ? name : "";
    }
    if (Sees("{") || Skip("[")) return ReadJsonName();
    if (syntax.style == ToolCallStyle::kGlm) {
      const std::string_view name = TakeWord();
      return Sees(kGlmKeyOpener) ? name : "";
    }
    if (!syntax.name_closer.empty()) {
      const std::string_view name = TakeMarkedName(rest_, syntax);
      return Sees("{") ? name : "";
    }
    const bool is_gemma = syntax.style == ToolCallStyle::kGemma4;
    if (is_gemma ? !Skip(kGemmaCallStart) : syntax.style != ToolCallStyle::kMistral) return {};
    const std::string_view name = TakeWord();
    if (!is_gemma && Skip(kMistralId)) TakeWord();
    return (is_gemma || Skip(kMistralArguments)) && Sees("{") ? name : "";
  }

  // After ReadName, this starts with the arguments.
  std::string_view rest() const { return rest_; }

 private:
  bool Sees(std::string_view mark) {
    rest_ = TrimBlanksLeft(rest_);
    return rest_.starts_with(mark);
  }

  bool Skip(std::string_view mark) {
    if (!Sees(mark)) return false;
    rest_.remove_prefix(mark.size());
    return true;
  }

  std::string_view TakeWord() {
    const std::string_view word = rest_.substr(0, rest_.find_first_of(" \t\r\n\"<>[{"));
    rest_.remove_prefix(word.size());
    return word;
  }

  std::string_view ReadJsonName() {
    if (!Skip("{")) return {};
    if (Skip(R"("type")") && !(Skip(":") && Skip(R"("function")") && Skip(","))) return {};
    if (!Skip(R"("name")") || !Skip(":") || !Skip("\"")) return {};
    const std::string_view name = TakeWord();
    const bool has_arguments =
        Skip("\"") && Skip(",") && (Skip(R"("arguments")") || Skip(R"("parameters")")) && Skip(":");
    return has_arguments && Sees("{") ? name : "";
  }

  std::string_view rest_;
};

}  // namespace

void CallStream::Draft(const ReplyText& call, const CallSyntax& syntax, ReplyDelta& delta) {
  if (given_.name.empty()) {
    CallHeadReader head(call.str());
    const std::string_view name = tools_->Resolve(head.ReadName(syntax));
    if (name.empty() || !tools_->Has(name)) return;
    given_.name = name;
    const size_t offset = head.rest().data() - call.str().data();
    if (head.rest().starts_with('{')) {
      draft_ = JsonDraft(offset, /*is_gemma=*/syntax.style == ToolCallStyle::kGemma4);
    } else {
      draft_ = XmlDraft(offset, /*is_glm=*/head.rest().starts_with(kGlmKeyOpener) &&
                                    syntax.style == ToolCallStyle::kGlm);
    }
  }
  Advance(call, delta);
}

void CallStream::DraftArguments(std::string_view name, const ReplyText& arguments,
                                ReplyDelta& delta) {
  if (given_.name.empty()) {
    const std::string_view start = TrimBlanksLeft(arguments.str().substr(0, kMaxHeadBytes));
    if (!start.starts_with('{') || name.empty() || !tools_->Has(name)) return;
    given_.name = name;
    draft_ = JsonDraft(start.data() - arguments.str().data(), /*is_gemma=*/false);
  }
  Advance(arguments, delta);
}

void CallStream::Advance(const ReplyText& text, ReplyDelta& delta) {
  std::string more;
  try {
    if (auto* json = std::get_if<JsonDraft>(&draft_)) more = json->Advance(text);
    if (auto* xml = std::get_if<XmlDraft>(&draft_)) {
      more = xml->Advance(text.str(), *tools_, given_.name);
    }
  } catch (const jinja::Error&) {
    draft_ = std::monostate();  // A value is too large or too deep, so the call will fail too.
  }
  if (more.empty()) return;
  delta.call_pieces.push_back(
      {.name = given_.arguments_json.empty() ? given_.name : "", .arguments = more});
  given_.arguments_json += more;
}

void CallStream::Complete(ToolCall call, ReplyDelta& delta) {
  const std::string& drafted = given_.arguments_json;
  const bool was_drafted =
      !drafted.empty() && call.name == given_.name && call.arguments_json.starts_with(drafted);
  delta.call_pieces.push_back(
      {.name = was_drafted ? "" : call.name,
       .arguments = call.arguments_json.substr(was_drafted ? drafted.size() : 0),
       .is_last = true});
  delta.tool_calls.push_back(std::move(call));
  Reset();
}

void CallStream::Reset() {
  draft_ = std::monostate();
  given_ = {};
}

}  // namespace plimsoll
