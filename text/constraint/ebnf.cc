#include "text/constraint/ebnf.h"

#include <cstdint>

#include "base/size.h"
#include "base/status.h"
#include "fmt/format.h"

namespace plimsoll {

std::string Ebnf::Literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    if (static_cast<uint8_t>(c) < ' ') {
      literal += fmt::format("\\u{:04x}", int{c});
      continue;
    }
    if (c == '"' || c == '\\') literal += '\\';
    literal += c;
  }
  return literal + '"';
}

std::string Ebnf::Regex(std::string_view regex) {
  return regex.empty() ? Literal("") : fmt::format("Regex({})", Literal(regex));
}

std::string Ebnf::AnyOf(const std::vector<std::string>& sequences) {
  return fmt::format("({})", fmt::join(sequences, " | "));
}

std::string Ebnf::Repeated(std::string_view sequence, int least, int most) {
  if (most == 0) return Literal("");
  if (most != kEndless) return fmt::format("(({}){{{},{}}})", sequence, least, most);
  return least == 0 ? fmt::format("(({})*)", sequence)
                    : fmt::format("(({}){{{},}})", sequence, least);
}

std::string Ebnf::NewName() { return fmt::format("plimsoll.{}", ++names_); }

void Ebnf::Define(std::string_view name, std::string_view body) {
  if (text_.size() <= kMaxGrammarBytes) text_ += fmt::format("{} ::= {}\n", name, body);
}

std::string Ebnf::Rule(const std::string& body, const std::string& options) {
  if (text_.size() > kMaxGrammarBytes) return Literal("");
  std::string& name = names_by_rule_[options + body];
  if (name.empty()) {
    name = NewName();
    Define(name + options, body);
  }
  return name;
}

std::string Ebnf::TextWithout(const std::vector<std::string_view>& marks) {
  if (marks.empty()) return Rule("[^]*");
  // This macro takes any bytes, so it must be told of the hidden spellings.
  std::string excluded = Literal(kHiddenSpelling.substr(1));
  for (const std::string_view mark : marks) excluded += ", " + Literal(mark);
  return Rule(fmt::format("TagDispatch(excludes=({}))", excluded));
}

absl::Status Ebnf::status() const {
  if (text_.size() <= kMaxGrammarBytes) return absl::OkStatus();
  return InvalidArgument("is too large: its grammar takes over {}; simplify it",
                         FormatSize(kMaxGrammarBytes));
}

}  // namespace plimsoll
