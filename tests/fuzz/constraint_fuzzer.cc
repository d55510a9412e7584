// Input: a byte that chooses the kind, and then a schema, a regex or a grammar. The last kinds take
// the schema for a strict tool's, in each format of calls.
#include <random>
#include <string>
#include <vector>

#include "nlohmann/json.hpp"
#include "tests/fuzz/fuzzer.h"
#include "tests/text/byte_grammar.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

constexpr Constraint::Kind kKinds[] = {Constraint::kJsonSchema, Constraint::kRegex,
                                       Constraint::kGrammar};
constexpr int kCallFormats = 6;

ReplyFormat CallFormat(int index) {
  if (index == 0) return HarmonyFormat{};
  return TaggedFormat{.tool_style = static_cast<ToolCallStyle>(index)};
}

// A text of the grammar, chosen at random. Absent if it is long, or comes to a dead end.
std::optional<std::string> Walk(const Grammar& grammar, std::mt19937& random) {
  constexpr size_t kLongestWalk = 100;
  GrammarMatcher matcher(grammar);
  for (std::string text; text.size() < kLongestWalk;) {
    const absl::StatusOr<std::vector<uint32_t>> mask = matcher.Mask();
    if (!Accepted(mask)) break;
    std::vector<int32_t> allowed;
    for (int32_t token = 0; token < ByteGrammars::kVocab; ++token) {
      // What closes something is favoured, so that walks end.
      const bool closes = token == '"' || token == ']' || token == '}' || token > 255;
      if (((*mask)[token / 32] >> (token % 32) & 1) != 0)
        allowed.insert(allowed.end(), closes ? 30 : 1, token);
    }
    if (allowed.empty()) break;
    const int32_t token = allowed[random() % allowed.size()];
    if (token == ByteGrammars::kEndToken) return text;
    Require(matcher.Accept(token).value_or(false), "a token that a mask allows is accepted");
    text += static_cast<char>(token);
  }
  return std::nullopt;
}

}  // namespace

void Fuzz(std::string_view input) {
  static const ByteGrammars grammars;
  if (input.empty()) return;
  const int choice = static_cast<uint8_t>(input[0]) % (std::ssize(kKinds) + kCallFormats);
  const std::string text(input.substr(1));
  const Constraint::Kind kind = choice < std::ssize(kKinds) ? kKinds[choice] : Constraint::kNone;
  const absl::StatusOr<GrammarSource> source =
      kind != Constraint::kNone
          ? grammars.Write({kind, text})
          : grammars.Write(
                {}, {R"({"function": {"name": "f", "strict": true, "parameters": )" + text + "}}"},
                CallFormat(choice - static_cast<int>(std::ssize(kKinds))));
  if (!Accepted(source)) return;
  // A trial costs a process, and only a client's own grammar or a count can make compiling slow.
  const bool may_be_slow =
      kind == Constraint::kGrammar || text.find_first_of("0123456789") != text.npos;
  if (may_be_slow && !grammars.compiler.Try(*source, absl::Milliseconds(200), 1 << 28).ok()) return;
  const absl::StatusOr<Grammar> grammar = grammars.compiler.Compile(*source);
  if (!Accepted(grammar)) {
    Require(kind == Constraint::kGrammar, "a grammar that we wrote compiles");
    return;
  }
  std::mt19937 random(input.size());
  const std::optional<std::string> walked = Walk(*grammar, random);
  if (!walked || kind == Constraint::kGrammar || kind == Constraint::kNone) return;
  Require(CheckUtf8(*walked).ok(), "an answer is UTF-8");
  Require(kind != Constraint::kJsonSchema || nlohmann::json::accept(*walked), "an answer is JSON");
}

}  // namespace plimsoll
