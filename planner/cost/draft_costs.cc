#include "planner/cost/draft_costs.h"

namespace plimsoll {

double RowSeconds::operator()(double rows) const {
  if (by_doubling_.empty()) return 0;
  size_t index = 0;
  double from = 1;
  for (; index + 2 < by_doubling_.size() && 2 * from < rows; ++index) from *= 2;
  return by_doubling_[index] + (by_doubling_[index + 1] - by_doubling_[index]) * (rows / from - 1);
}

DraftCosts::Pace DraftCosts::PaceOf(int length, int sequences, double acceptance) const {
  double tokens = 1;
  double rows = 1 + length;
  double chance = 1;  // That all the guesses so far are right.
  for (int right = 0; right < length; ++right) {
    if (recomputes) rows += chance * (1 - acceptance) * (1 + right);
    chance *= acceptance;
    tokens += chance;
  }
  const double seconds =
      step(sequences * rows) + length * drafter_pass(sequences) + (length > 0 ? turn_seconds : 0);
  return {length, sequences * tokens / seconds};
}

DraftCosts::Pace DraftCosts::BestPace(int longest, int sequences, double acceptance) const {
  Pace best = PaceOf(0, sequences, acceptance);
  for (int length = 1; length <= longest; ++length) {
    const Pace pace = PaceOf(length, sequences, acceptance);
    if (pace.tokens_per_second > best.tokens_per_second) best = pace;
  }
  return best;
}

}  // namespace plimsoll
