#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>

#include "absl/strings/ascii.h"
#include "base/byte_order_mark.h"
#include "text/jinja/budget.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace plimsoll::jinja {
namespace {

constexpr size_t kNowhere = std::string::npos;

// Every kind of line end becomes \n, and the last one goes, as does an editor's byte-order mark.
std::string Normalize(std::string_view source) {
  source = WithoutByteOrderMark(source);
  std::string result;
  for (size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) result += source[i] == '\r' ? '\n' : source[i];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

std::string_view WithoutTrailingSpace(std::string_view text) {
  while (!text.empty() && IsSpace(CharacterBefore(text, text.size()).code)) {
    text.remove_suffix(CharacterBefore(text, text.size()).size);
  }
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Lexeme> Run() {
    try {
      while (at_ < source_.size()) ReadTextAndTag();
    } catch (Error& error) {
      error.line = Line();
      throw;
    }
    Emit(Lexeme::kEnd, "the end of the template");
    return std::move(lexemes_);
  }

 private:
  // NUL at the end.
  char CharAt(size_t offset) const { return offset < source_.size() ? source_[offset] : '\0'; }

  bool Take(std::string_view text) {
    const bool found = source_.substr(at_).starts_with(text);
    if (found) at_ += text.size();
    return found;
  }

  void SkipSpace() {
    while (at_ < source_.size() && IsSpace(CharacterAt(source_, at_).code)) {
      at_ += CharacterAt(source_, at_).size;
    }
  }

  int Line() {
    for (; counted_ < at_; ++counted_) line_ += CharAt(counted_) == '\n';
    return line_;
  }

  void Emit(Lexeme::Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), Line()});
  }

  void ReadTextAndTag() {
    size_t tag = source_.find('{', at_);
    while (tag != kNowhere && std::string_view("{%#").find(CharAt(tag + 1)) == kNowhere) {
      tag = source_.find('{', tag + 1);
    }
    EmitTextBefore(tag);
    if (tag == kNowhere) return;
    const char kind = source_[tag + 1];
    at_ = InsideOf(tag);
    if (kind == '#') return SkipComment();
    if (kind == '%' && TakeBareTag("raw")) return ReadRaw();
    Emit(Lexeme::kSymbol, kind == '%' ? "{%" : "{{");
    ReadCode(kind == '%' ? "%}" : "}}");
  }

  size_t InsideOf(size_t tag) const {
    return tag + 2 + (CharAt(tag + 2) == '-' || CharAt(tag + 2) == '+');
  }

  void EmitTextBefore(size_t tag) {
    std::string_view text = source_.substr(at_, tag - at_);
    if (tag != kNowhere && CharAt(tag + 2) == '-') {
      text = WithoutTrailingSpace(text);
    } else if (tag != kNowhere && CharAt(tag + 2) != '+' && source_[tag + 1] != '{') {
      const size_t last_line = text.rfind('\n') + 1;  // 0 if there is only one.
      const bool starts_line = last_line > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && WithoutTrailingSpace(text.substr(last_line)).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) Emit(Lexeme::kText, text);
    at_ = std::min(tag, source_.size());
  }

  // Takes `closer` and whatever white space goes with it.
  bool TakeCloser(const std::string& closer) {
    if (Take("-" + closer)) {
      SkipSpace();
      return true;
    }
    if (closer == "}}") return Take(closer);
    return Take("+" + closer) || Take(closer + "\n") || Take(closer);
  }

  void SkipComment() {
    const size_t close = source_.find("#}", at_);
    if (close == kNowhere) Fail("a comment is not closed");
    at_ = close - (close > at_ && (source_[close - 1] == '-' || source_[close - 1] == '+'));
    TakeCloser("#}");
  }

  // Takes the inside and the end of {% name %}, or nothing.
  bool TakeBareTag(std::string_view name) {
    const size_t start = at_;
    SkipSpace();
    if (Take(name)) {
      SkipSpace();
      // The line end after {% raw %} stays.
      if ((name == "raw" && Take("%}")) || TakeCloser("%}")) return true;
    }
    at_ = start;
    return false;
  }

  void ReadRaw() {
    const size_t start = at_;
    for (size_t tag = source_.find("{%", at_); tag != kNowhere; tag = source_.find("{%", tag + 1)) {
      at_ = InsideOf(tag);
      if (!TakeBareTag("endraw")) continue;
      const size_t after = std::exchange(at_, start);
      EmitTextBefore(tag);
      at_ = after;
      return;
    }
    Fail("'raw' has no 'endraw'");
  }

  void ReadCode(const std::string& closer) {
    int open_braces = 0;  // Inside a dict, }} closes braces and not the tag.
    for (SkipSpace(); open_braces > 0 || !TakeCloser(closer); SkipSpace()) {
      if (at_ == source_.size()) Fail("a tag has no '{}'", closer);
      const char first = source_[at_];
      open_braces += (first == '{') - (first == '}');
      if (first == '"' || first == '\'') {
        ReadString();
      } else if (absl::ascii_isdigit(first)) {
        ReadNumber();
      } else if (first == '_' || IsLetter(CharacterAt(source_, at_).code)) {
        Emit(Lexeme::kName, TakeWord());
      } else {
        ReadSymbol();
      }
    }
    Emit(Lexeme::kSymbol, closer);
  }

  std::string_view TakeWord() {
    const size_t start = at_;
    while (CharAt(at_) == '_' || absl::ascii_isdigit(CharAt(at_)) ||
           IsLetter(CharacterAt(source_, at_).code)) {
      at_ += CharacterAt(source_, at_).size;
    }
    return source_.substr(start, at_ - start);
  }

  void ReadSymbol() {
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (Take(pair)) return Emit(Lexeme::kSymbol, pair);
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(source_[at_]) == kNowhere) {
      Fail("unexpected character '{}'", source_.substr(at_, CharacterAt(source_, at_).size));
    }
    Emit(Lexeme::kSymbol, source_.substr(at_++, 1));
  }

  void ReadNumber() {
    const bool is_index = source_[at_ - 1] == '.';  // As in pairs.0.1.
    const size_t start = at_;
    const auto take_digits_after = [&](std::initializer_list<std::string_view> prefixes) {
      for (const std::string_view prefix : prefixes) {
        if (!absl::ascii_isdigit(CharAt(at_ + prefix.size())) || !Take(prefix)) continue;
        while (absl::ascii_isdigit(CharAt(at_)) || CharAt(at_) == '_') ++at_;
        return;
      }
    };
    take_digits_after({""});
    if (!is_index) {
      take_digits_after({"."});
      take_digits_after({"e", "e-", "e+", "E", "E-", "E+"});
    }
    std::string number(source_.substr(start, at_ - start));
    std::erase(number, '_');
    Emit(Lexeme::kNumber, number);
  }

  void ReadString() {
    const char quote = source_[at_++];
    std::string text;
    while (!Take({&quote, 1})) {
      if (at_ == source_.size()) Fail("a string is not closed");
      text += Take("\\") ? TakeEscape() : std::string{source_[at_++]};
    }
    Emit(Lexeme::kString, text);
  }

  // Python's. After an unknown one, the backslash stays.
  std::string TakeEscape() {
    constexpr std::string_view kLetters = "abfnrtv\\'\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
    if (const size_t index = kLetters.find(CharAt(at_)); index != kNowhere) {
      ++at_;
      return {kMeanings[index]};
    }
    if (Take("\n")) return "";
    if (Take("x")) return TakeCodePoint(16, 2, 2);
    if (Take("u")) return TakeCodePoint(16, 4, 4);
    if (Take("U")) return TakeCodePoint(16, 8, 8);
    return CharAt(at_) >= '0' && CharAt(at_) <= '7' ? TakeCodePoint(8, 1, 3) : "\\";
  }

  std::string TakeCodePoint(int base, int min_digits, size_t max_digits) {
    const std::string_view digits = source_.substr(at_, max_digits);
    uint32_t code = 0;
    const auto taken =
        std::from_chars(digits.begin(), digits.end(), code, base).ptr - digits.begin();
    if (taken < min_digits || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      Fail("an escape in a string names no character");
    }
    at_ += taken;
    return ToUtf8(code);
  }

  const std::string_view source_;
  size_t at_ = 0;
  size_t counted_ = 0;  // `line_` is the line of this offset.
  int line_ = 1;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> Lex(std::string_view source) {
  const std::string normalized = Normalize(source);
  return Lexer(normalized).Run();
}

}  // namespace plimsoll::jinja
