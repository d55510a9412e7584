#include "text/constraint/call_grammar.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "base/status.h"
#include "fmt/format.h"
#include "text/constraint/schema.h"
#include "text/constraint/value_grammar.h"
#include "text/jinja/json.h"
#include "text/reply/gemma_call.h"
#include "text/reply/harmony_header.h"
#include "text/reply/loose_json.h"
#include "text/reply/named_call.h"
#include "text/reply/tool_calls.h"

namespace plimsoll {
namespace {

struct CallableTool {
  std::string name;
  std::string arguments;  // An expression.
};

class CallWriter {
 public:
  CallWriter(const ReplyFormat& format, const Tokenizer& tokenizer, Ebnf& grammar)
      : tagged_(std::get_if<TaggedFormat>(&format)),
        style_(tagged_ != nullptr ? tagged_->tool_style : ToolCallStyle::kNone),
        tokenizer_(tokenizer),
        grammar_(grammar) {}

  absl::StatusOr<std::string> Write(const std::vector<std::string>& tools_json,
                                    const ToolChoice& choice) {
    if (tagged_ != nullptr && style_ == ToolCallStyle::kNone) {
      return InvalidArgument(
          "tools: the chat template writes calls in a format that is not known, so they cannot be "
          "constrained; serve with a --chat-template that has a known one");
    }
    std::set<std::string> wanted(choice.names.begin(), choice.names.end());
    std::set<std::string> seen;
    for (size_t i = 0; i < tools_json.size(); ++i) {
      const std::string field = fmt::format("tools[{}].function", i);
      const absl::StatusOr<SchemaJson> tool = ParseSchemaJson(tools_json[i]);
      RETURN_IF_ERROR(WithContext(tool.status(), field));
      const SchemaJson& function = MemberOrNull(*tool, "function");
      const SchemaJson& name_json = MemberOrNull(function, "name");
      const std::string name = name_json.is_string() ? name_json.get<std::string>() : "";
      if (!seen.insert(name).second || !(choice.names.empty() || wanted.erase(name) > 0)) continue;
      if (!IsFunctionName(name) || name.find('\\') != std::string::npos ||
          Printable(name) != name) {
        return InvalidArgument("{}.name: must have no white space, quote or bracket", field);
      }
      absl::StatusOr<std::string> arguments = Arguments(function);
      RETURN_IF_ERROR(WithContext(arguments.status(), field + ".parameters"));
      tools_.push_back({name, *std::move(arguments)});
    }
    if (!wanted.empty()) {
      return InvalidArgument("tool_choice: names '{}', which is not among the tools",
                             Printable(wanted.begin()->substr(0, 64)));
    }
    more_ = choice.allows_several ? kEndless : 0;
    return grammar_.Rule(Calls());
  }

 private:
  static const SchemaJson& MemberOrNull(const SchemaJson& object, const char* key) {
    static const SchemaJson kNull;
    const auto found = object.find(key);
    return found == object.end() ? kNull : *found;
  }

  absl::StatusOr<std::string> Arguments(const SchemaJson& function) {
    const SchemaJson none = {{"properties", SchemaJson::object()}};
    const SchemaJson& parameters = MemberOrNull(function, "parameters");
    const bool is_strict = MemberOrNull(function, "strict") == true;
    absl::StatusOr<std::string> arguments =
        Arguments(parameters.empty() ? none : parameters, is_strict);
    if (arguments.ok() || is_strict || work_left_ < 0 || !grammar_.status().ok()) return arguments;
    return Arguments(SchemaJson::object(), /*is_strict=*/false);
  }

  absl::StatusOr<std::string> Arguments(const SchemaJson& parameters, bool is_strict) {
    ASSIGN_OR_RETURN(
        const Schema schema,
        ReadSchema(parameters, {.is_object = true, .is_lenient = !is_strict}, work_left_));
    if (style_ == ToolCallStyle::kQwenXml) return WriteXmlGrammar(schema, grammar_);
    if (style_ == ToolCallStyle::kGlm) {
      // GLM-4.5 and 4.6 end a line after each element, and 4.7 does not.
      const GlmTags tags{
          Marker(kGlmKeyOpener), Marker(kGlmKeyCloser) + R"( "\n"? )" + Marker(kGlmValueOpener),
          Marker(kGlmValueCloser) + R"( "\n"?)",
          tokenizer_.FindAdded(kGlmValueOpener) && tokenizer_.FindAdded(kGlmValueCloser)};
      return WriteGlmGrammar(schema, tags, grammar_);
    }
    if (style_ != ToolCallStyle::kGemma4) return WriteJsonGrammar(schema, grammar_);
    return WriteGemmaGrammar(schema, tokenizer_.FindAdded(kGemmaQuote), grammar_);
  }

  std::string Marker(std::string_view marker) const { return MarkerExpression(marker, tokenizer_); }

  // Any one tool: `before` and its name, then the expression `between`, then its arguments.
  std::string AnyTool(std::string_view before, const std::string& between) {
    std::vector<std::string> ways;
    ways.reserve(tools_.size());
    for (const auto& [name, arguments] : tools_) {
      ways.push_back(fmt::format("{} {} {}", Ebnf::Literal(name), between, arguments));
    }
    return Ebnf::Literal(before) + " " + grammar_.Rule(Ebnf::AnyOf(ways));
  }

  // Without the closing brace.
  std::string JsonCall(std::string_view arguments_key) {
    return AnyTool(R"({"name": ")", Ebnf::Literal(fmt::format(R"(", "{}": )", arguments_key)));
  }

  std::string OneOrMore(const std::string& call, const std::string& separator) {
    const std::string rule = grammar_.Rule(call);
    return rule + " " + Ebnf::Repeated(separator + " " + rule, 0, more_);
  }

  // Each is laid out as its models' templates lay out a past call.
  std::string Calls() {
    if (style_ == ToolCallStyle::kNone) return HarmonyCall();
    const CallSyntax& syntax = *FindCallSyntax(style_);
    const std::string opener = Marker(syntax.opener);
    const auto enclosed = [&](const std::string& body) {
      return fmt::format("{} {} {}", opener, body, Marker(syntax.closer));
    };
    const auto in_section = [&](const std::string& body, const std::string& separator) {
      return fmt::format("{} {} {}", Marker(syntax.section[0]),
                         OneOrMore(enclosed(body), separator), Marker(syntax.section[1]));
    };
    switch (style_) {
      case ToolCallStyle::kHermes:
        return OneOrMore(enclosed(R"("\n"? )" + JsonCall("arguments") + R"( "}" "\n"?)"),
                         R"("\n"?)");
      case ToolCallStyle::kQwenXml:
        return OneOrMore(enclosed(AnyTool("\n<function=", R"(">\n")") + R"( "</function>\n")"),
                         R"("\n"?)");
      case ToolCallStyle::kGemma4:
        return OneOrMore(enclosed(AnyTool(kGemmaCallStart, "")), "");
      case ToolCallStyle::kLlama3:  // Its templates take one call in a turn.
        return fmt::format(R"(({})? {} "}}")", opener, JsonCall("parameters"));
      case ToolCallStyle::kMistral:
        return MistralCalls(opener);
      case ToolCallStyle::kGlm:
        return R"("\n"? )" + OneOrMore(enclosed(AnyTool("", R"("\n"?)")), R"("\n"?)");
      case ToolCallStyle::kKimi:
        return in_section(
            AnyTool(kKimiNameStart, Ebnf::Regex(":[0-9]{1,6}") + " " + Marker(syntax.name_closer)),
            "");
      case ToolCallStyle::kDeepSeek:
        return in_section(AnyTool("", Marker(syntax.name_closer)), "");
      case ToolCallStyle::kDeepSeekFenced:
        return in_section(fmt::format(R"("function" {} {} "\n```")", Marker(syntax.name_closer),
                                      AnyTool("", R"("\n```json\n")")),
                          R"("\n"?)");
      case ToolCallStyle::kNone:
        break;
    }
    return "";
  }

  // The newer models, which name a function outside the JSON, have a token for [ARGS].
  std::string MistralCalls(const std::string& opener) {
    const std::string id = Ebnf::Regex("[a-zA-Z0-9]{9}");
    if (tokenizer_.FindAdded(kMistralArguments)) {
      const std::string between =
          fmt::format("({} {})? {}", Marker("[CALL_ID]"), id, Marker(kMistralArguments));
      return OneOrMore(opener + " " + AnyTool("", between), "");
    }
    const std::string call = fmt::format(R"({} ({} {} "\"")? "}}")", JsonCall("arguments"),
                                         Ebnf::Literal(R"(, "id": ")"), id);
    return fmt::format(R"({} " "? "[" {} "]")", opener, OneOrMore(call, R"(", ")"));
  }

  // The recipient comes after the channel or before it. A call ends the reply, so there is one.
  std::string HarmonyCall() {
    const std::string channel = Marker(harmony::kChannel) + R"( "commentary")";
    const std::string body = fmt::format(R"((" " ({})? "json")? {})", Marker(harmony::kConstrain),
                                         Marker(harmony::kMessage));
    return Ebnf::AnyOf({channel + " " + AnyTool(" to=functions.", body),
                        AnyTool(" to=functions.", channel + " " + body)});
  }

  const TaggedFormat* const tagged_;  // Null for Harmony.
  const ToolCallStyle style_;
  const Tokenizer& tokenizer_;
  Ebnf& grammar_;
  int64_t work_left_ = kSchemaWork;
  std::vector<CallableTool> tools_;
  int more_ = 0;  // How many calls may follow the first.
};

}  // namespace

std::string MarkerExpression(std::string_view marker, const Tokenizer& tokenizer) {
  const std::optional<int32_t> token = tokenizer.FindAdded(marker);
  return token ? fmt::format("Token({})", *token) : Ebnf::Literal(marker);
}

bool HasStrictTool(const std::vector<std::string>& tools_json) {
  return std::ranges::any_of(tools_json, [](const std::string& json) {
    if (json.find(R"("strict")") == std::string::npos) return false;
    const jinja::Value tool = jinja::ParseJson(json).value_or(jinja::Value());
    const jinja::Value strict = MemberOf(MemberOf(tool, "function"), "strict");
    return strict.type() == jinja::Value::kBool && jinja::IsTrue(strict);
  });
}

absl::StatusOr<std::string> WriteCalls(const std::vector<std::string>& tools_json,
                                       const ToolChoice& choice, const ReplyFormat& format,
                                       const Tokenizer& tokenizer, Ebnf& grammar) {
  return CallWriter(format, tokenizer, grammar).Write(tools_json, choice);
}

}  // namespace plimsoll
