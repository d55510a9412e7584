#include "text/constraint/pattern_grammar.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "fmt/format.h"

namespace plimsoll {
namespace {

// xgrammar makes a state for each count of a repeat, and walks the vocabulary once for each state
// that it meets. Past this count it walks the vocabulary for every token.
constexpr int kMostUnrolled = 128;
// So a repeat that words can fill is better counted in characters, beyond this.
constexpr int kMostUnrolledLetters = 12;

constexpr std::pair<char, char> kJsonEscapes[] = {
    {'"', '"'}, {'\\', '\\'}, {'\b', 'b'}, {'\f', 'f'}, {'\n', 'n'}, {'\r', 'r'}, {'\t', 't'}};
// A surrogate comes only as half of a pair, since one alone is no character.
constexpr std::string_view kAnyHexEscape =
    R"(\\u([0-9a-cA-Ce-fE-F][0-9a-fA-F]|[dD][0-7]|[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F]))"
    "[0-9a-fA-F]{2}";

std::string ClassRegex(const CharacterSet& set) {
  const auto spelled = [](char32_t code) {
    return code < 128 && absl::ascii_isalnum(code) ? std::string(1, static_cast<char>(code))
                                                   : fmt::format("\\u{{{:x}}}", uint32_t{code});
  };
  std::string regex = "[";
  for (const auto& [first, last] : set) {
    regex += first == last ? spelled(first) : spelled(first) + "-" + spelled(last);
  }
  return regex + "]";
}

std::string JsonCharacterRegex(const CharacterSet& set) {
  std::vector<std::string> ways;
  const CharacterSet plain = Without(set, {{0, 0x1f}, {'"', '"'}, {'\\', '\\'}});
  if (!plain.empty()) ways.push_back(ClassRegex(plain));
  const bool is_any = set == EveryCharacter();
  CharacterSet letters;
  if (is_any) letters.emplace_back('/', '/');
  for (const auto& [character, letter] : kJsonEscapes) {
    if (Holds(set, character)) letters.emplace_back(letter, letter);
  }
  if (!letters.empty()) ways.push_back(R"(\\)" + ClassRegex(letters));
  if (is_any) ways.emplace_back(kAnyHexEscape);
  if (ways.empty()) ways.push_back(fmt::format(R"(\\u{:04x})", uint32_t{set.front().first}));
  return fmt::format("({})", fmt::join(ways, "|"));
}

// A repeat of one character, whose upper count is left to xgrammar's max_chars. That counts an
// escape as several characters, which errs on the safe side.
bool IsCountedInCharacters(const Pattern& pattern) {
  if (pattern.kind != Pattern::kRepeat || pattern.most <= pattern.least) return false;
  const Pattern& part = pattern.parts.front();
  if (part.kind != Pattern::kCharacter) return false;
  const bool has_letters = Holds(part.characters, 't') || part.characters.back().second > 127;
  return pattern.most > (has_letters ? kMostUnrolledLetters : kMostUnrolled);
}

bool IsOneRegex(const Pattern& pattern) {
  return !IsCountedInCharacters(pattern) && std::ranges::all_of(pattern.parts, IsOneRegex);
}

class PatternWriter {
 public:
  PatternWriter(Spelling spelling, Ebnf& grammar) : spelling_(spelling), grammar_(grammar) {}

  std::string Expression(const Pattern& pattern) {
    if (IsOneRegex(pattern)) return grammar_.Rule(Ebnf::Regex(Regex(pattern)));
    if (IsCountedInCharacters(pattern)) {
      return grammar_.Rule(Ebnf::Regex(RepeatRegex(pattern.parts.front(), pattern.least, kEndless)),
                           fmt::format("[max_chars={}]", pattern.most));
    }
    std::vector<std::string> parts;
    parts.reserve(pattern.parts.size());
    for (const Pattern& part : pattern.parts) parts.push_back(Expression(part));
    if (pattern.kind == Pattern::kChoice) return Ebnf::AnyOf(parts);
    if (pattern.kind == Pattern::kSequence) return fmt::format("({})", fmt::join(parts, " "));
    return Ebnf::Repeated(parts.front(), pattern.least, pattern.most);
  }

 private:
  std::string Regex(const Pattern& pattern) const {
    if (pattern.kind == Pattern::kCharacter) return CharacterRegex(pattern.characters);
    if (pattern.kind == Pattern::kRepeat) {
      return RepeatRegex(pattern.parts.front(), pattern.least, pattern.most);
    }
    const bool is_choice = pattern.kind == Pattern::kChoice;
    std::string regex;
    bool may_be_empty = false;
    for (const Pattern& part : pattern.parts) {
      const std::string more = Regex(part);
      may_be_empty |= more.empty();
      regex += is_choice && !regex.empty() && !more.empty() ? "|" + more : more;
    }
    if (!is_choice || regex.empty()) return regex;
    return fmt::format("({}){}", regex, may_be_empty ? "?" : "");
  }

  std::string CharacterRegex(const CharacterSet& set) const {
    if (spelling_ == Spelling::kJson) return JsonCharacterRegex(set);
    if (spelling_ == Spelling::kPlain) return ClassRegex(set);
    const CharacterSet rest = Without(set, {{'<', '<'}});
    return ClassRegex(rest.empty() ? set : rest);
  }

  std::string RepeatRegex(const Pattern& part, int least, int most) const {
    const std::string each = Regex(part);
    if (each.empty() || most == 0) return "";
    std::string regex;
    const int kept = part.kind == Pattern::kCharacter ? kMostUnrolled - 1 : least;
    for (; least > kept && regex.size() < kMaxGrammarBytes / 64; least -= kept) {
      regex += fmt::format("({}){{{}}}", each, kept);
      if (most != kEndless) most -= kept;
    }
    if (most == kEndless && least <= 1) return regex + "(" + each + (least == 0 ? ")*" : ")+");
    return fmt::format("{}({}){{{},{}}}", regex, each, least,
                       most == kEndless ? "" : std::to_string(most));
  }

  const Spelling spelling_;
  Ebnf& grammar_;
};

}  // namespace

std::string WritePattern(const Pattern& pattern, Spelling spelling, Ebnf& grammar) {
  return PatternWriter(spelling, grammar).Expression(pattern);
}

}  // namespace plimsoll
