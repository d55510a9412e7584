#include "coordinator/speculation/ngram_drafter.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

namespace plimsoll {
namespace {

// The shortest match of each grade, and how often such a match is taken to go on. These are on the
// low side, since a wrong guess costs time and a right one soon raises them.
constexpr int kLengthOfGrade[kGuessGrades] = {1, 2, 3, 4, 6, 9, 16, 32};
constexpr double kPriorOfGrade[kGuessGrades] = {0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.96};
constexpr int kLongestMatch = kLengthOfGrade[kGuessGrades - 1];
constexpr int kAnchoringMatch = 12;
// That one search compares. It runs under the coordinator's lock, on text that a client chose.
constexpr int kMostCandidates = 1024;

// After an edit, a copy goes on near where it left off. For so many tokens, a match within this
// distance of that place counts as longer than it is.
constexpr int kLongestEdit = 24;
constexpr int kResumingDistance = 8;
constexpr int kResumingBonus = 4;

int GradeOfMatch(int length) {
  return static_cast<int>(std::ranges::upper_bound(kLengthOfGrade, length) - kLengthOfGrade) - 1;
}

}  // namespace

NgramDrafter::NgramDrafter(std::span<const int32_t> prediction, int prompt_tokens)
    : prediction_(prediction), prompt_tokens_(prompt_tokens) {
  if (!prediction.empty()) anchor_ = {{.in_prediction = true}, prompt_tokens};
}

std::vector<Guess> NgramDrafter::Continue(std::span<const int32_t> tokens, int most) {
  const auto [place, length] = FindMatch(tokens);
  if (length == 0) return {};
  if (length >= kAnchoringMatch) anchor_ = {place, static_cast<int>(tokens.size())};
  const std::span<const int32_t> source =
      (place.in_prediction ? prediction_ : tokens).subspan(place.index);
  if (place.in_prediction) most = std::min(most, static_cast<int>(source.size()));
  std::vector<Guess> guesses(most);
  // A copy that reaches the sequence's end goes on to copy itself.
  for (int i = 0; i < most; ++i) guesses[i] = {source[i % source.size()], GradeOfMatch(length + i)};
  return guesses;
}

double NgramDrafter::PriorOf(int grade) const { return kPriorOfGrade[grade]; }

int NgramDrafter::MatchLength(std::span<const int32_t> tokens, Place place) const {
  const std::span<const int32_t> source = place.in_prediction ? prediction_ : tokens;
  if (place.index >= std::ssize(source)) return 0;
  const int size = static_cast<int>(tokens.size());
  const int longest = std::min({kLongestMatch, place.index, size});
  int length = 0;
  while (length < longest && source[place.index - 1 - length] == tokens[size - 1 - length])
    ++length;
  const bool is_all_as_predicted =
      place.in_prediction && length == place.index && length == size - prompt_tokens_;
  return is_all_as_predicted ? kLongestMatch : length;
}

// Among equals it takes the nearest to the anchor, or else the latest.
NgramDrafter::Match NgramDrafter::FindMatch(std::span<const int32_t> tokens) const {
  const int size = static_cast<int>(tokens.size());
  Place expected{.index = size};
  if (anchor_) {
    expected = {anchor_->place.in_prediction, anchor_->place.index + size - anchor_->tokens};
    if (MatchLength(tokens, expected) == kLongestMatch) return {expected, kLongestMatch};
  }
  const bool may_resume = anchor_ && size - anchor_->tokens <= kLongestMatch + kLongestEdit;
  Match best;
  int best_distance = 0;
  // From `last` back to `first`.
  const auto search = [&](bool in_prediction, int first, int last) {
    const std::span<const int32_t> source = in_prediction ? prediction_ : tokens;
    int candidates = 0;
    for (int index = std::min(last, static_cast<int>(source.size()) - 1);
         index >= std::max(first, 1) && candidates < kMostCandidates; --index) {
      if (source[index - 1] != tokens.back()) continue;
      ++candidates;
      const int distance = in_prediction == expected.in_prediction
                               ? std::abs(index - expected.index)
                               : std::numeric_limits<int>::max();
      const int length = MatchLength(tokens, {in_prediction, index}) +
                         (may_resume && distance <= kResumingDistance ? kResumingBonus : 0);
      if (length > best.length || (length == best.length && distance < best_distance)) {
        best = {{in_prediction, index}, length};
        best_distance = distance;
      }
    }
  };
  for (const bool in_prediction : {true, false}) {
    search(in_prediction, 0, std::numeric_limits<int>::max());
  }
  // Those may have stopped short of it.
  search(expected.in_prediction, expected.index - kLongestEdit, expected.index + kLongestEdit);
  return best;
}

}  // namespace plimsoll
