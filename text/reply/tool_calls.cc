#include "text/reply/tool_calls.h"

#include <algorithm>
#include <optional>
#include <string>

#include "text/jinja/print.h"
#include "text/reply/gemma_call.h"
#include "text/reply/loose_json.h"
#include "text/reply/named_call.h"
#include "text/reply/tool_schemas.h"
#include "text/reply/xml_call.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

using jinja::Value;

constexpr CallSyntax DeepSeekSyntax(ToolCallStyle style) {
  return {.style = style,
          .opener = "<｜tool▁call▁begin｜>",
          .closer = "<｜tool▁call▁end｜>",
          .name_closer = "<｜tool▁sep｜>",
          .section = {"<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"}};
}

constexpr CallSyntax kSyntaxes[] = {
    {.style = ToolCallStyle::kHermes, .opener = "<tool_call>", .closer = "</tool_call>"},
    {.style = ToolCallStyle::kQwenXml, .opener = "<tool_call>", .closer = "</tool_call>"},
    {.style = ToolCallStyle::kLlama3, .opener = "<|python_tag|>", .may_start_bare = true},
    {.style = ToolCallStyle::kMistral,
     .opener = "[TOOL_CALLS]",
     .inner_markers = {kMistralId, kMistralArguments}},
    {.style = ToolCallStyle::kGemma4,
     .opener = "<|tool_call>",
     .closer = kGemmaCallCloser,
     .inner_markers = {kGemmaQuote},
     .body_start = kGemmaCallStart},
    {.style = ToolCallStyle::kGlm,
     .opener = "<tool_call>",
     .closer = kGlmCallCloser,
     .inner_markers = {kGlmKeyOpener, kGlmKeyCloser, kGlmValueOpener, kGlmValueCloser}},
    {.style = ToolCallStyle::kKimi,
     .opener = "<|tool_call_begin|>",
     .closer = "<|tool_call_end|>",
     .name_closer = "<|tool_call_argument_begin|>",
     .section = {"<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"}},
    DeepSeekSyntax(ToolCallStyle::kDeepSeek),
    DeepSeekSyntax(ToolCallStyle::kDeepSeekFenced),
};

// JSON and XML are read in any style, since models fall back on what they saw in training.
class BlockReader {
 public:
  BlockReader(const ReplyText& text, size_t size, const CallSyntax& syntax,
              const ToolSchemas& tools, bool is_final)
      : text_(text),
        whole_(text.str().substr(0, size)),
        rest_(whole_),
        syntax_(syntax),
        tools_(tools),
        is_final_(is_final) {}

  CallBlock Read() {
    while (Skip(syntax_.opener)) has_opener_ = true;
    const auto* wrapper = std::ranges::find_if(
        kCallWrappers, [this](const CallWrapper& each) { return Skip(each.opener); });
    do {
      if (!ReadBody()) return {};
    } while (SkipToNextBody());
    if (wrapper != std::end(kCallWrappers)) Skip(wrapper->closer);
    const bool is_closed = Skip(syntax_.closer);
    if (!is_closed && ContinuesJson()) return {};
    return {std::move(calls_), whole_.size() - rest_.size(), is_closed};
  }

 private:
  // Passes over white space and `mark`, if they come next.
  bool Skip(std::string_view mark) {
    const std::string_view solid = TrimBlanksLeft(rest_);
    if (mark.empty() || !solid.starts_with(mark)) return false;
    rest_ = solid.substr(mark.size());
    return true;
  }

  bool SkipToNextBody() {
    const size_t next = std::min(rest_.find_first_not_of(" \t\r\n,;"), rest_.size());
    const std::string_view ahead = rest_.substr(next);
    const bool has_body = ahead.starts_with('{') || ahead.starts_with("<function=") ||
                          (!syntax_.body_start.empty() && ahead.starts_with(syntax_.body_start));
    if (has_body || ahead.empty() || ahead.starts_with(terminator())) rest_ = ahead;
    return has_body;
  }

  std::string_view terminator() const {
    return syntax_.closer.empty() ? syntax_.opener : syntax_.closer;
  }

  // Whether what follows closes brackets that it did not open. Then a stray quote or bracket ended
  // the JSON early, and the arguments that were read are not the ones meant.
  bool ContinuesJson() const {
    std::string_view after = rest_.substr(0, rest_.find(syntax_.opener));
    after = after.substr(0, after.find(terminator()));
    return std::ranges::count(after, '}') > std::ranges::count(after, '{');
  }

  bool ReadBody() {
    rest_ = TrimBlanksLeft(rest_);
    if (rest_.starts_with("<function")) {
      const std::optional<XmlCall> call = TakeXmlCall(rest_, tools_, is_final_);
      return call && Add(call->name, call->arguments);
    }
    if (!rest_.starts_with('{') && !rest_.starts_with('[')) {
      if (syntax_.style == ToolCallStyle::kGlm) return ReadGlmCall();
      if (!syntax_.name_closer.empty()) return ReadMarkedName();
      return syntax_.style == ToolCallStyle::kGemma4 ? ReadGemmaCall() : ReadNamed();
    }
    // Qwen2.5's first template showed its example in doubled braces.
    if (rest_.starts_with("{{")) rest_.remove_prefix(1);
    const Value json = TakeJson();
    const jinja::List objects = json.has_items() ? json.items() : jinja::List{json};
    return !objects.empty() &&
           std::ranges::all_of(objects, [this](const Value& each) { return AddObject(each); });
  }

  Value TakeJson() {
    rest_ = TrimBlanksLeft(rest_);
    Value json = TakeLooseJson(rest_, terminator(), is_final_);
    SkipSurplusBrackets();
    return json;
  }

  // They are harmless only if nothing follows them.
  void SkipSurplusBrackets() {
    const std::string_view after =
        rest_.substr(std::min(rest_.find_first_not_of(" \t\r\n}]"), rest_.size()));
    if (after.empty() || after.starts_with(terminator()) || after.starts_with(syntax_.opener)) {
      rest_ = after;
    }
  }

  bool ReadGemmaCall() {
    const std::optional<GemmaCall> call = TakeGemmaCall(rest_, text_, is_final_);
    SkipSurplusBrackets();
    return call && Add(call->name, call->arguments);
  }

  bool ReadGlmCall() {
    const std::optional<XmlCall> call = TakeGlmCall(rest_, text_, tools_, is_final_);
    return call && Add(call->name, call->arguments);
  }

  bool ReadMarkedName() {
    const std::string_view name = TakeMarkedName(rest_, syntax_);
    if (name.empty()) return false;
    const Value arguments = rest_.starts_with(syntax_.closer) ? Value(jinja::Dict()) : TakeJson();
    Skip("```");
    return Add(name, arguments);
  }

  // name[CALL_ID]id[ARGS]{...}, of which Mistral's models may leave out either marker.
  bool ReadNamed() {
    const std::string_view name = TrimBlanksRight(rest_.substr(0, rest_.find_first_of("[{")));
    rest_.remove_prefix(name.size());
    if (Skip(kMistralId)) rest_.remove_prefix(std::min(rest_.find_first_of("[{"), rest_.size()));
    if (!Skip(kMistralArguments) && !tools_.Has(name)) return false;
    return Add(name, TakeJson());
  }

  bool AddObject(const Value& object) {
    if (!object.is_dict()) return false;
    Value name;
    Value arguments;
    Value wrapped;
    jinja::Dict others;
    for (const auto& [key, value] : object.dict().entries()) {
      const std::string& word = key.str();
      if (word == "function" && value.is_dict()) {
        wrapped = value;  // As OpenAI's API has it.
      } else if ((word == "name" || word == "function") && !name.defined()) {
        name = value;
      } else if ((word == "arguments" || word == "parameters" || word == "args") &&
                 !arguments.defined()) {
        arguments = value;
      } else {
        others.Set(key, value);
      }
    }
    // Any other member would be lost, and suggests that the object is an answer and not a call.
    const bool loses_nothing = std::ranges::all_of(others.entries(), [](const auto& entry) {
      return entry.first.str() == "id" || entry.first.str() == "type";
    });
    if (wrapped.defined()) {
      return loses_nothing && !name.defined() && !arguments.defined() && AddObject(wrapped);
    }
    if (!name.is_string()) return false;
    if (!arguments.defined()) return has_opener_ && AddFlat(name.str(), std::move(others));
    if (arguments.is_string()) {
      arguments = arguments.str().empty() ? Value::None() : ParseLooseJson(arguments.str());
    }
    if (arguments.type() == Value::kNone) arguments = Value(jinja::Dict());
    return loses_nothing && Add(name.str(), arguments);
  }

  // A call whose arguments, if it has any, stand beside its name.
  bool AddFlat(std::string_view name, jinja::Dict arguments) {
    const ParameterSchema schema = tools_.ParametersOf(tools_.Resolve(name));
    const auto is_parameter = [&](const auto& entry) { return schema.Has(entry.first.str()); };
    if (!std::ranges::all_of(arguments.entries(), is_parameter)) return false;
    return Add(name, Value(std::move(arguments)));
  }

  bool Add(std::string_view name, const Value& arguments) {
    if (!IsFunctionName(name) || !arguments.is_dict()) return false;
    calls_.push_back({.name = std::string(tools_.Resolve(name)),
                      .arguments_json = jinja::ToJson(arguments).str()});
    return true;
  }

  const ReplyText& text_;
  const std::string_view whole_;
  std::string_view rest_;
  const CallSyntax& syntax_;
  const ToolSchemas& tools_;
  const bool is_final_;
  bool has_opener_ = false;
  std::vector<ToolCall> calls_;
};

}  // namespace

std::vector<std::string_view> CallSyntax::Markers() const {
  std::vector<std::string_view> markers = {opener, closer, name_closer, section[0], section[1]};
  markers.insert(markers.end(), inner_markers.begin(), inner_markers.end());
  std::erase(markers, "");
  return markers;
}

bool IsFunctionName(std::string_view text) {
  return !text.empty() && text.find_first_of(" \t\r\n\"'<>[]{}()") == std::string::npos;
}

const CallSyntax* FindCallSyntax(ToolCallStyle style) {
  const auto* found = std::ranges::find(kSyntaxes, style, &CallSyntax::style);
  return found == std::end(kSyntaxes) ? nullptr : found;
}

CallBlock ReadCallBlock(const ReplyText& text, size_t size, const CallSyntax& syntax,
                        const ToolSchemas& tools, bool is_final) {
  try {
    return BlockReader(text, size, syntax, tools, is_final).Read();
  } catch (const jinja::Error&) {
    return {};  // A call too large or too deep for the interpreter's values cannot be passed on.
  }
}

}  // namespace plimsoll
