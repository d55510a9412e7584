#include "text/constraint/reply_grammar.h"

#include <algorithm>

#include "base/size.h"
#include "base/status.h"
#include "fmt/format.h"
#include "text/constraint/call_grammar.h"
#include "text/constraint/pattern_grammar.h"
#include "text/constraint/value_grammar.h"
#include "text/reply/harmony_header.h"
#include "text/reply/tool_calls.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

class ReplyGrammarWriter {
 public:
  explicit ReplyGrammarWriter(const ReplyRequirements& requirements)
      : needs_(requirements),
        reasoning_(fmt::format("Token({})", ReasoningToken(requirements.vocab))) {}

  absl::StatusOr<GrammarSource> Write() {
    const ToolChoice& choice = needs_.tool_choice;
    if (needs_.tools_json.empty() && (choice.is_required || !choice.names.empty())) {
      return InvalidArgument("tool_choice: asks for a call, and there are no tools");
    }
    if (!needs_.tools_json.empty()) {
      ASSIGN_OR_RETURN(
          calls_, WriteCalls(needs_.tools_json, choice, needs_.format, needs_.tokenizer, grammar_));
    }
    if (!choice.is_required && needs_.constraint.kind != Constraint::kNone) {
      absl::StatusOr<std::string> answer = Answer();
      RETURN_IF_ERROR(WithContext(answer.status(), "constraint"));
      answer_ = *std::move(answer);
    }
    const auto* tagged = std::get_if<TaggedFormat>(&needs_.format);
    grammar_.Define(Ebnf::kRoot, tagged != nullptr ? TaggedReply(*tagged) : HarmonyReply());
    RETURN_IF_ERROR(WithContext(grammar_.status(), answer_.empty() ? "tools" : "constraint"));
    return GrammarSource{grammar_.text(), std::move(clients_grammar_)};
  }

 private:
  absl::StatusOr<std::string> Answer() {
    const Constraint& constraint = needs_.constraint;
    size_t bytes = constraint.text.size();
    for (const std::string& choice : constraint.choices) bytes += choice.size() + 1;
    if (bytes > kMaxGrammarBytes) {
      return InvalidArgument("has {} bytes, and the limit is {}", bytes,
                             FormatSize(kMaxGrammarBytes));
    }
    if (constraint.kind == Constraint::kJsonSchema) {
      int64_t work_left = kSchemaWork;
      ASSIGN_OR_RETURN(const SchemaJson json, ParseSchemaJson(constraint.text));
      ASSIGN_OR_RETURN(const Schema schema, ReadSchema(json, {}, work_left));
      return WriteJsonGrammar(schema, grammar_);
    }
    if (constraint.kind == Constraint::kRegex) {
      ASSIGN_OR_RETURN(const Pattern pattern, ParsePattern(constraint.text, Matching::kWhole));
      return WritePattern(pattern, Spelling::kPlain, grammar_);
    }
    if (constraint.kind == Constraint::kGrammar) {
      if (!CheckUtf8(constraint.text).ok() || constraint.text.find('\0') != std::string::npos) {
        return InvalidArgument("must be UTF-8, with no NUL");
      }
      if (constraint.text.empty()) return InvalidArgument("is empty");
      clients_grammar_ = constraint.text;
      return "root";
    }
    if (constraint.choices.empty()) return InvalidArgument("has no choices");
    std::vector<std::string> choices;
    for (const std::string& choice : constraint.choices) {
      if (!CheckUtf8(choice).ok()) return InvalidArgument("has a choice that is not UTF-8");
      choices.push_back(Ebnf::Literal(choice));
    }
    return grammar_.Rule(Ebnf::AnyOf(choices));
  }

  std::string Marker(std::string_view marker) const {
    return MarkerExpression(marker, needs_.tokenizer);
  }

  // Text that ends only at `marker`. A token is kept out of any text; a spelling must be named.
  std::string TextBefore(std::string_view marker) {
    if (needs_.tokenizer.FindAdded(marker)) return grammar_.TextWithout({});
    return grammar_.TextWithout({marker});
  }

  // What follows the reasoning.
  std::string TaggedAnswer(const TaggedFormat& format) {
    if (calls_.empty()) return answer_;
    if (needs_.tool_choice.is_required) return calls_;
    if (!answer_.empty()) return Ebnf::AnyOf({answer_, calls_});
    const CallSyntax& syntax = *FindCallSyntax(format.tool_style);
    // Spelled out, a call's own opener would start one outside its section too.
    const std::string text =
        syntax.section[0].empty() || needs_.tokenizer.FindAdded(syntax.section[0])
            ? TextBefore(syntax.opener)
            : grammar_.TextWithout({syntax.opener, syntax.section[0]});
    if (!syntax.may_start_bare) return fmt::format("{} ({})?", text, calls_);
    // An answer that starts with a brace is taken for a call, so it must be one.
    return Ebnf::AnyOf({calls_, R"([^{ \t\r\n<] )" + text, R"("")"});
  }

  std::string TaggedReply(const TaggedFormat& format) {
    const std::string answer = grammar_.Rule(TaggedAnswer(format));
    const std::string after_reasoning =
        fmt::format("{} {} {}", reasoning_, Ebnf::Regex(R"([ \n]{0,3})"), answer);
    if (needs_.reasoning.open) return after_reasoning;
    std::vector<std::string> ways = {answer};
    for (const ReasoningMarkers& pair : needs_.reasoning.pairs) {
      ways.push_back(Marker(pair.opener) + " " + after_reasoning);
    }
    return (needs_.drops_first_space ? R"(" "? )" : "") + Ebnf::AnyOf(ways);
  }

  std::string HarmonyReply() {
    const auto header = [this](std::string_view channel, const std::string& more = "") {
      return fmt::format("{} {} {} {}", Marker(harmony::kChannel), Ebnf::Literal(channel), more,
                         Marker(harmony::kMessage));
    };
    const std::string next = Marker(harmony::kStart) + " " + Ebnf::Literal(harmony::kRole);
    const std::string text = needs_.tokenizer.FindAdded(harmony::kChannel)
                                 ? grammar_.TextWithout({})
                                 : grammar_.TextWithout({"<|"});
    std::vector<std::string> ways;
    if (!calls_.empty()) ways.push_back(calls_);
    if (!answer_.empty()) {
      const std::string says_json = fmt::format(R"((" " {} "json")?)", Marker(harmony::kConstrain));
      ways.push_back(header("final", says_json) + " " + answer_);
    } else if (!needs_.tool_choice.is_required) {
      ways.push_back(header("final") + " " + text);
      // The model may first tell the user what it is about to do.
      ways.push_back(fmt::format("{} {} {} {} {}", header("commentary"), text, Marker("<|end|>"),
                                 next, calls_));
    }
    return fmt::format("({} {} {})? {}", header("analysis"), reasoning_, next, Ebnf::AnyOf(ways));
  }

  const ReplyRequirements& needs_;
  const std::string reasoning_;
  Ebnf grammar_;
  std::string clients_grammar_;
  // Expressions, each empty if the reply has no such constrained part.
  std::string calls_;
  std::string answer_;
};

}  // namespace

bool ReplyRequirements::needs_grammar() const {
  return constraint.kind != Constraint::kNone || tool_choice.is_required ||
         !tool_choice.names.empty() || HasStrictTool(tools_json);
}

absl::StatusOr<GrammarSource> WriteReplyGrammar(const ReplyRequirements& requirements) {
  return ReplyGrammarWriter(requirements).Write();
}

}  // namespace plimsoll
