#include "coordinator/speculation/scored_drafter.h"

namespace plimsoll {
namespace {

constexpr double kRecordDecay = 0.98;
constexpr double kGuessesInPrior = 4;  // What a prior weighs.
constexpr int kUsualGrade = 5;

}  // namespace

void ScoredDrafter::Record::Add(bool is_right) {
  right = kRecordDecay * right + (is_right ? 1 : 0);
  made = kRecordDecay * made + 1;
}

double ScoredDrafter::Record::Chance(double prior) const {
  return (right + kGuessesInPrior * prior) / (made + kGuessesInPrior);
}

const Draft& ScoredDrafter::Continue(std::span<const int32_t> tokens, int most) {
  if (std::ssize(tokens) == position_) return draft_;
  Score(tokens.subspan(position_));
  position_ = static_cast<int>(tokens.size());
  guesses_ = drafter_.Continue(tokens, most);
  draft_.tokens.clear();
  draft_.chances.clear();
  double chance = 1;
  for (const auto [token, grade] : guesses_) {
    draft_.tokens.push_back(token);
    draft_.chances.push_back(chance *= by_grade_[grade].Chance(drafter_.PriorOf(grade)));
  }
  return draft_;
}

double ScoredDrafter::acceptance() const { return all_.Chance(drafter_.PriorOf(kUsualGrade)); }

// Nothing is learned from the guesses after a wrong one.
void ScoredDrafter::Score(std::span<const int32_t> tokens) {
  for (size_t i = 0; i < guesses_.size() && i < tokens.size(); ++i) {
    const bool is_right = guesses_[i].token == tokens[i];
    by_grade_[guesses_[i].grade].Add(is_right);
    all_.Add(is_right);
    if (!is_right) return;
  }
}

}  // namespace plimsoll
