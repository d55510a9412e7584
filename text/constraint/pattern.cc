#include "text/constraint/pattern.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

constexpr size_t kMaxRegexBytes = 16384;
constexpr int kMaxGroupDepth = 32;
constexpr int kMaxRepeatCount = 1'000'000;

CharacterSet Merged(CharacterSet ranges) {
  std::ranges::sort(ranges);
  CharacterSet merged;
  for (const auto& range : ranges) {
    if (merged.empty() || range.first > merged.back().second + 1) merged.push_back(range);
    merged.back().second = std::max(merged.back().second, range.second);
  }
  return merged;
}

CharacterSet Complement(CharacterSet ranges) {
  return Without(EveryCharacter(), Merged(std::move(ranges)));
}

Pattern CharacterOf(CharacterSet ranges) {
  return {.kind = Pattern::kCharacter, .characters = Complement(Complement(std::move(ranges)))};
}

// Of \d, \w and \s. Dialects disagree on what is white space. So a regex that asks for some gets
// what all agree on, and one that `excludes` it is kept from what any counts.
CharacterSet ShorthandSet(char letter, bool excludes) {
  if (letter == 'd') return {{'0', '9'}};
  if (letter == 'w') return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  if (!excludes) return {{'\t', '\r'}, {' ', ' '}};
  return {{'\t', '\r'},     {0x1c, ' '},      {0x85, 0x85},     {0xa0, 0xa0},
          {0x1680, 0x1680}, {0x2000, 0x200a}, {0x2028, 0x2029}, {0x202f, 0x202f},
          {0x205f, 0x205f}, {0x3000, 0x3000}, {0xfeff, 0xfeff}};
}

// The first error sticks, and ends the text.
class RegexReader {
 public:
  explicit RegexReader(std::string_view regex) : rest_(regex) {}

  absl::StatusOr<Pattern> Read() {
    Pattern pattern = ReadChoice(0);
    if (!rest_.empty()) Fail("has a ) that closes nothing");
    RETURN_IF_ERROR(status_);
    return pattern;
  }

 private:
  void Fail(std::string_view problem) {
    status_.Update(InvalidArgument("{}", problem));
    rest_ = {};
  }
  void Refuse(std::string_view feature) {
    Fail(fmt::format("has {}, which cannot be enforced", feature));
  }

  bool Skip(std::string_view mark) {
    if (!rest_.starts_with(mark)) return false;
    rest_.remove_prefix(mark.size());
    return true;
  }

  char32_t TakeCharacter() {
    if (rest_.empty()) {
      Fail("ends too early");
      return 0;
    }
    const Character character = CharacterAt(rest_, 0);
    rest_.remove_prefix(character.size);
    return character.code;
  }

  static Pattern Simplest(Pattern list) {
    return list.parts.size() == 1 ? std::move(list.parts.front()) : std::move(list);
  }

  Pattern ReadChoice(int depth) {
    Pattern choice{.kind = Pattern::kChoice};
    do {
      Pattern sequence;
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        sequence.parts.push_back(ReadRepeat(ReadAtom(depth)));
      }
      choice.parts.push_back(Simplest(std::move(sequence)));
    } while (Skip("|"));
    return Simplest(std::move(choice));
  }

  Pattern ReadAtom(int depth) {
    if (Skip("^")) return {.kind = Pattern::kStart};
    if (Skip("$")) return {.kind = Pattern::kEnd};
    if (Skip("(")) return ReadGroup(depth + 1);
    if (Skip("[")) return ReadClass();
    if (Skip(".")) return CharacterOf(Complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}));
    if (Skip("*") || Skip("+") || Skip("?") || ReadCounts()) Fail("has a repeat of nothing");
    return CharacterOf(ReadMember(/*is_negated=*/false));
  }

  Pattern ReadGroup(int depth) {
    if (depth > kMaxGroupDepth) Fail(fmt::format("nests groups over {} deep", kMaxGroupDepth));
    if (Skip("?=") || Skip("?!") || Skip("?<=") || Skip("?<!")) Refuse("a lookahead or lookbehind");
    if (Skip("?<") || Skip("?P<")) {
      while (status_.ok() && TakeCharacter() != '>') continue;
    } else if (!Skip("?:") && Skip("?")) {
      Refuse("flags, or a special group");
    }
    if (!status_.ok()) return {};
    Pattern group = ReadChoice(depth);
    if (!Skip(")")) Fail("has a ( that is not closed");
    return group;
  }

  Pattern ReadClass() {
    const bool is_negated = Skip("^");
    const auto is_one = [](const CharacterSet& set) {
      return set.size() == 1 && set[0].first == set[0].second;
    };
    CharacterSet ranges;
    while (status_.ok() && !Skip("]")) {
      if (rest_.starts_with("[:")) Refuse("a POSIX class");
      CharacterSet member = ReadMember(is_negated);
      if (is_one(member) && !rest_.starts_with("-]") && Skip("-")) {
        const CharacterSet last = ReadMember(is_negated);
        if (!is_one(last) || last[0].first < member[0].first) Fail("has a range that is not one");
        member[0].second = std::max(member[0].first, last[0].first);
      }
      ranges.insert(ranges.end(), member.begin(), member.end());
    }
    return CharacterOf(is_negated ? Complement(std::move(ranges)) : std::move(ranges));
  }

  // A character, plain or escaped, or a shorthand for many.
  CharacterSet ReadMember(bool is_negated) {
    const bool is_escape = Skip("\\");
    char32_t code = TakeCharacter();
    if (!is_escape || code > 127 || !absl::ascii_isalnum(code)) return {{code, code}};
    const auto letter = static_cast<char>(code);
    if (std::string_view("dws").find(letter) != std::string::npos) {
      return ShorthandSet(letter, is_negated);
    }
    if (std::string_view("DWS").find(letter) != std::string::npos) {
      return Complement(ShorthandSet(absl::ascii_tolower(letter), !is_negated));
    }
    if (const size_t at = std::string_view("tnvfr").find(letter); at != std::string::npos) {
      code = '\t' + at;
    } else if (letter == 'x' || letter == 'u') {
      code = ReadHexEscape(letter == 'x' ? 2 : 4);
    } else {
      Refuse(fmt::format("\\{}", letter));
    }
    return {{code, code}};
  }

  char32_t ReadHexEscape(size_t digits) {
    const bool is_braced = Skip("{");
    if (is_braced) digits = rest_.find('}');
    const std::string_view hex = rest_.substr(0, digits);
    uint32_t code = 0;
    const auto [end, error] = std::from_chars(hex.data(), hex.data() + hex.size(), code, 16);
    if (error != std::errc() || static_cast<size_t>(end - hex.data()) != digits ||
        code > 0x10ffff) {
      Fail("has a bad \\x or \\u escape");
      return 0;
    }
    rest_.remove_prefix(digits + (is_braced ? 1 : 0));
    return code;
  }

  // {2}, {2,} or {2,5}. A brace that starts none of them is a character.
  std::optional<std::pair<int, int>> ReadCounts() {
    const std::string_view before = rest_;
    const auto read_count = [this]() -> std::optional<int> {
      if (rest_.empty() || !absl::ascii_isdigit(rest_[0])) return std::nullopt;
      int count = kMaxRepeatCount + 1;
      const char* end = std::from_chars(rest_.data(), rest_.data() + rest_.size(), count).ptr;
      rest_.remove_prefix(end - rest_.data());
      return count;
    };
    const std::optional<int> least = Skip("{") ? read_count() : std::nullopt;
    const int most = least && Skip(",") ? read_count().value_or(kEndless) : least.value_or(0);
    if (least && Skip("}")) return std::pair(*least, most);
    rest_ = before;
    return std::nullopt;
  }

  Pattern ReadRepeat(Pattern atom) {
    const std::optional<std::pair<int, int>> counts = Skip("*")   ? std::pair(0, kEndless)
                                                      : Skip("+") ? std::pair(1, kEndless)
                                                      : Skip("?") ? std::pair(0, 1)
                                                                  : ReadCounts();
    if (!counts) return atom;
    Skip("?");  // A lazy repeat matches the same texts.
    const auto [least, most] = *counts;
    if (most != kEndless && most < least) Fail("has a repeat whose counts are out of order");
    if (std::max(least, most) > kMaxRepeatCount) {
      Fail(fmt::format("has a repeat of over {}", kMaxRepeatCount));
    }
    Pattern repeat{.kind = Pattern::kRepeat, .least = least, .most = most};
    repeat.parts.push_back(std::move(atom));
    return repeat;
  }

  std::string_view rest_;
  absl::Status status_;
};

bool HasKind(const Pattern& pattern, Pattern::Kind kind) {
  return pattern.kind == kind ||
         std::ranges::any_of(pattern.parts, [&](const Pattern& p) { return HasKind(p, kind); });
}

// Takes the anchors off one end of each branch. In a search, a branch that has none gets any text
// at that end.
void ResolveAnchors(Pattern& pattern, Pattern::Kind anchor, Matching matching) {
  const bool is_start = anchor == Pattern::kStart;
  if (pattern.kind == anchor) {
    pattern = {};
  } else if (pattern.kind == Pattern::kChoice && HasKind(pattern, anchor)) {
    for (Pattern& branch : pattern.parts) ResolveAnchors(branch, anchor, matching);
  } else if (pattern.kind == Pattern::kSequence && HasKind(pattern, anchor)) {
    ResolveAnchors(is_start ? pattern.parts.front() : pattern.parts.back(), anchor, matching);
  } else if (matching == Matching::kSearch) {
    Pattern padded;
    padded.parts.push_back(std::move(pattern));
    padded.parts.insert(is_start ? padded.parts.begin() : padded.parts.end(), Pattern::AnyText());
    pattern = std::move(padded);
  }
}

bool HasEmptyClass(const Pattern& pattern) {
  return (pattern.kind == Pattern::kCharacter && pattern.characters.empty()) ||
         std::ranges::any_of(pattern.parts, HasEmptyClass);
}

}  // namespace

CharacterSet EveryCharacter() { return {{0, 0xd7ff}, {0xe000, 0x10ffff}}; }

CharacterSet Without(const CharacterSet& set, const CharacterSet& removed) {
  CharacterSet rest;
  auto cut = removed.begin();
  for (auto [first, last] : set) {
    while (cut != removed.end() && cut->second < first) ++cut;
    for (auto next = cut; next != removed.end() && next->first <= last; ++next) {
      if (next->first > first) rest.emplace_back(first, next->first - 1);
      first = next->second + 1;
    }
    if (first <= last) rest.emplace_back(first, last);
  }
  return rest;
}

bool Holds(const CharacterSet& set, char32_t code) { return Without({{code, code}}, set).empty(); }

Pattern Pattern::AnyText() { return {.kind = kRepeat, .parts = {CharacterOf(EveryCharacter())}}; }

absl::StatusOr<Pattern> ParsePattern(std::string_view regex, Matching matching) {
  if (regex.size() > kMaxRegexBytes) {
    return InvalidArgument("has {} bytes, and the limit is {}", regex.size(), kMaxRegexBytes);
  }
  if (!CheckUtf8(regex).ok()) return InvalidArgument("is not UTF-8");
  ASSIGN_OR_RETURN(Pattern pattern, RegexReader(regex).Read());
  ResolveAnchors(pattern, Pattern::kEnd, matching);
  ResolveAnchors(pattern, Pattern::kStart, matching);
  if (HasKind(pattern, Pattern::kStart) || HasKind(pattern, Pattern::kEnd)) {
    return InvalidArgument("has a ^ or $ away from its ends, which cannot be enforced");
  }
  if (HasEmptyClass(pattern)) return InvalidArgument("has a class that matches no character");
  return pattern;
}

}  // namespace plimsoll
