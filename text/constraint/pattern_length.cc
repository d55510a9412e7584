#include <algorithm>

#include "text/constraint/pattern.h"

namespace plimsoll {
namespace {

constexpr int64_t kBeyondAnyLength = int64_t{1} << 31;

struct Lengths {
  int64_t least = 0;
  int64_t most = 0;
};

Lengths LengthsOf(const Pattern& pattern) {
  if (pattern.kind == Pattern::kCharacter) return {1, 1};
  const bool is_choice = pattern.kind == Pattern::kChoice;
  Lengths total{is_choice ? kBeyondAnyLength : 0, 0};
  for (const Pattern& part : pattern.parts) {
    const auto [least, most] = LengthsOf(part);
    total = is_choice ? Lengths{std::min(total.least, least), std::max(total.most, most)}
                      : Lengths{total.least + least, total.most + most};
  }
  if (pattern.kind == Pattern::kRepeat) {
    total = {total.least * pattern.least,
             total.most * (pattern.most == kEndless ? kBeyondAnyLength : pattern.most)};
  }
  return {std::min(total.least, kBeyondAnyLength), std::min(total.most, kBeyondAnyLength)};
}

// Makes repeats go further, the last first, until every text is `wanted` characters longer or none
// can. Returns how many characters are still wanted.
int64_t Lengthen(Pattern& pattern, int64_t wanted) {
  if (wanted <= 0) return wanted;
  if (pattern.kind == Pattern::kSequence) {
    for (auto part = pattern.parts.rbegin(); part != pattern.parts.rend(); ++part) {
      wanted = Lengthen(*part, wanted);
    }
  } else if (pattern.kind == Pattern::kChoice) {
    const int64_t before = LengthsOf(pattern).least;
    for (Pattern& branch : pattern.parts) {
      Lengthen(branch, before + wanted - LengthsOf(branch).least);
    }
    wanted -= LengthsOf(pattern).least - before;
  } else if (pattern.kind == Pattern::kRepeat) {
    const int64_t each = LengthsOf(pattern.parts.front()).least;
    int64_t more = each == 0 ? 0 : (wanted + each - 1) / each;
    if (pattern.most != kEndless) more = std::min<int64_t>(more, pattern.most - pattern.least);
    pattern.least += static_cast<int>(more);
    wanted -= more * each;
  }
  return wanted;
}

// Lets no repeat go more than `slack` times past its least. Repeats inside one another multiply, so
// one of more than a character gets fewer.
Pattern Shortened(Pattern pattern, int slack) {
  constexpr int kMostSlackOfOuterRepeat = 8;
  for (Pattern& part : pattern.parts) part = Shortened(std::move(part), slack);
  if (pattern.kind != Pattern::kRepeat) return pattern;
  const Lengths each = LengthsOf(pattern.parts.front());
  if (each.least != each.most) slack = std::min(slack, kMostSlackOfOuterRepeat);
  const auto most =
      static_cast<int>(std::min(int64_t{pattern.least} + slack, kBeyondAnyLength - 1));
  if (pattern.most == kEndless || pattern.most > most) pattern.most = most;
  return pattern;
}

}  // namespace

std::optional<Pattern> WithLength(const Pattern& pattern, int least, int most) {
  Pattern fitted = pattern;
  if (Lengthen(fitted, least - LengthsOf(fitted).least) > 0) return std::nullopt;
  if (most == kEndless || LengthsOf(fitted).most <= most) return fitted;
  int fits = -1;  // The most slack that is known to.
  for (int too_much = most + 1; too_much - fits > 1;) {
    const int slack = fits + (too_much - fits) / 2;
    (LengthsOf(Shortened(fitted, slack)).most <= most ? fits : too_much) = slack;
  }
  if (fits < 0) return std::nullopt;
  return Shortened(std::move(fitted), fits);
}

}  // namespace plimsoll
