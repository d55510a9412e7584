#include "text/reply/tool_calls.h"

#include <algorithm>
#include <optional>
#include <string>

#include "text/jinja/json.h"
#include "text/jinja/print.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

using jinja::Value;
using Calls = std::vector<ToolCall>;

constexpr std::string_view kMistralId = "[CALL_ID]";
constexpr std::string_view kMistralArguments = "[ARGS]";

// Undefined if `owner` is no dict or lacks the key.
Value Member(const Value& owner, std::string_view key) {
  const Value* member = owner.is_dict() ? owner.dict().Find(key) : nullptr;
  return member != nullptr ? *member : Value();
}

Value JsonOrUndefined(std::string_view text) { return jinja::ParseJson(text).value_or(Value()); }

bool IsName(std::string_view text) {
  return !text.empty() && text.find_first_of(" \t\r\n\"<>[]{}") == std::string::npos;
}

Calls OneCall(std::string_view name, const Value& arguments) {
  if (!IsName(name) || !arguments.is_dict()) return {};
  return {{.name = std::string(name), .arguments_json = jinja::ToJson(arguments).str()}};
}

// Any other member would be lost, and suggests that the object is an answer rather than a call.
Calls CallFromObject(const Value& object) {
  constexpr std::string_view kKeys[] = {"name", "arguments", "parameters", "id", "type"};
  const Value name = Member(object, "name");
  if (!name.is_string()) return {};
  for (const auto& entry : object.dict().entries()) {
    if (std::ranges::count(kKeys, entry.first.str()) == 0) return {};
  }
  Value arguments = Member(object, "arguments");
  if (!arguments.defined()) arguments = Member(object, "parameters");
  if (arguments.is_string()) arguments = JsonOrUndefined(arguments.str());
  return OneCall(name.str(), arguments);
}

// The size of the JSON object or array that starts `text`, by its brackets; all of it if unclosed.
size_t BracketedSize(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (in_string) {
      i += text[i] == '\\';
      continue;
    }
    depth += (text[i] == '{' || text[i] == '[') - (text[i] == '}' || text[i] == ']');
    if (depth <= 0) return i + 1;
  }
  return text.size();
}

// Call objects or arrays of them, with white space, commas or semicolons between.
Calls ParseJsonCalls(std::string_view body, const ReplyFormat&) {
  constexpr std::string_view kSeparators = " \t\r\n,;";
  Calls calls;
  for (size_t at = body.find_first_not_of(kSeparators); at != std::string::npos;) {
    const size_t size = BracketedSize(body.substr(at));
    const Value value = JsonOrUndefined(body.substr(at, size));
    for (const Value& object : value.has_items() ? value.items() : jinja::List{value}) {
      const Calls call = CallFromObject(object);
      if (call.empty()) return {};
      calls.push_back(call[0]);
    }
    at = body.find_first_not_of(kSeparators, at + size);
  }
  return calls;
}

// Between the tags there can be nothing but a call, so one without arguments may leave them out.
Calls ParseHermesCalls(std::string_view body, const ReplyFormat& format) {
  const Value object = JsonOrUndefined(body);
  const Value name = Member(object, "name");
  if (name.is_string() && object.dict().entries().size() == 1)
    return OneCall(name.str(), Value(jinja::Dict()));
  return ParseJsonCalls(body, format);
}

Calls ParseMistralCalls(std::string_view body, const ReplyFormat& format) {
  body = TrimBlanksLeft(body);
  const size_t marker = body.find(kMistralArguments);
  if (marker == std::string::npos || body.starts_with('[') || body.starts_with('{'))
    return ParseJsonCalls(body, format);
  return OneCall(body.substr(0, std::min(marker, body.find(kMistralId))),
                 JsonOrUndefined(body.substr(marker + kMistralArguments.size())));
}

struct Element {
  std::string_view name, content;
};

// Takes `<tag=name>content</tag>` off the front of `text`.
std::optional<Element> TakeElement(std::string_view& text, const std::string& tag,
                                   bool to_last_closer) {
  text = TrimBlanksLeft(text);
  const std::string opener = "<" + tag + "=";
  const std::string closer = "</" + tag + ">";
  const size_t name_end = text.find('>');
  const size_t end = to_last_closer ? text.rfind(closer) : text.find(closer);
  if (!text.starts_with(opener) || end == std::string::npos || end < name_end) return std::nullopt;
  const Element element = {text.substr(opener.size(), name_end - opener.size()),
                           text.substr(name_end + 1, end - name_end - 1)};
  text = TrimBlanksLeft(text.substr(end + closer.size()));
  return element;
}

Value PropertiesOf(std::string_view function_name, const ReplyFormat& format) {
  for (const std::string& json : format.tools_json) {
    const Value function = Member(JsonOrUndefined(json), "function");
    const Value name = Member(function, "name");
    if (name.is_string() && name.str() == function_name)
      return Member(Member(function, "parameters"), "properties");
  }
  return {};
}

bool AllowsString(const Value& schema) {
  const Value type = Member(schema, "type");
  const auto is_string = [](const Value& name) {
    return name.is_string() && name.str() == "string";
  };
  if (type.has_items() ? std::ranges::any_of(type.items(), is_string) : is_string(type))
    return true;
  const Value choices = Member(schema, "anyOf");
  return choices.has_items() && std::ranges::any_of(choices.items(), AllowsString);
}

// Values are bare, so only the schema tells the string "12" from the number.
Value XmlValue(std::string_view text, const Value& schema) {
  if (text.starts_with('\n')) text.remove_prefix(1);
  if (text.ends_with('\n')) text.remove_suffix(1);
  if (AllowsString(schema)) return Value::Text(text);
  // The template shows the model earlier values as Python prints them.
  if (text == "True" || text == "False") return Value(text == "True");
  if (text == "None") return Value::None();
  return jinja::ParseJson(text).value_or(Value::Text(text));
}

Calls ParseXmlCall(std::string_view body, const ReplyFormat& format) {
  const std::optional<Element> function = TakeElement(body, "function", /*to_last_closer=*/true);
  if (!function || !body.empty()) return {};
  const Value properties = PropertiesOf(function->name, format);
  jinja::Dict arguments;
  for (std::string_view rest = TrimBlanksLeft(function->content); !rest.empty();) {
    const std::optional<Element> parameter =
        TakeElement(rest, "parameter", /*to_last_closer=*/false);
    if (!parameter) return {};
    arguments.Set(parameter->name,
                  XmlValue(parameter->content, Member(properties, parameter->name)));
  }
  return OneCall(function->name, Value(std::move(arguments)));
}

// A call too large or too deep for the interpreter's values is not one that can be passed on.
template <auto kParse>
Calls WithinLimits(std::string_view body, const ReplyFormat& format) {
  try {
    return kParse(body, format);
  } catch (const jinja::Error&) {
    return {};
  }
}

constexpr CallSyntax kSyntaxes[] = {
    {.style = ToolCallStyle::kHermes,
     .opener = "<tool_call>",
     .closer = "</tool_call>",
     .parse = WithinLimits<ParseHermesCalls>},
    {.style = ToolCallStyle::kQwenXml,
     .opener = "<tool_call>",
     .closer = "</tool_call>",
     .has_json_strings = false,
     .parse = WithinLimits<ParseXmlCall>},
    {.style = ToolCallStyle::kLlama3,
     .opener = "<|python_tag|>",
     .may_start_bare = true,
     .parse = WithinLimits<ParseJsonCalls>},
    {.style = ToolCallStyle::kMistral,
     .opener = "[TOOL_CALLS]",
     .inner_markers = {kMistralId, kMistralArguments},
     .parse = WithinLimits<ParseMistralCalls>},
};

}  // namespace

const CallSyntax* FindCallSyntax(ToolCallStyle style) {
  const auto* found = std::ranges::find(kSyntaxes, style, &CallSyntax::style);
  return found == std::end(kSyntaxes) ? nullptr : found;
}

}  // namespace plimsoll
