#ifndef PLIMSOLL_COORDINATOR_SPECULATION_SCORED_DRAFTER_H_
#define PLIMSOLL_COORDINATOR_SPECULATION_SCORED_DRAFTER_H_

#include <array>

#include "coordinator/speculation/drafter.h"

namespace plimsoll {

struct Draft {
  std::vector<int32_t> tokens;
  std::vector<double> chances;  // That each token is right, and all before it.
};

// Says how likely a drafter's guesses are, from how its earlier ones for this sequence turned out.
// Every guess is compared with the token that came, whether or not a step checked it, so a drafter
// that is not being used can still earn its way back.
class ScoredDrafter {
 public:
  // `drafter` must outlive it.
  explicit ScoredDrafter(Drafter& drafter) : drafter_(drafter) {}

  // The same draft until `tokens` have grown.
  const Draft& Continue(std::span<const int32_t> tokens, int most);
  // Of its recent guesses of any grade.
  double acceptance() const;

 private:
  // Older guesses count for less.
  struct Record {
    double right = 0;
    double made = 0;

    void Add(bool is_right);
    double Chance(double prior) const;
  };

  void Score(std::span<const int32_t> tokens);

  Drafter& drafter_;
  int position_ = 0;  // Of the first guess.
  std::vector<Guess> guesses_;
  Draft draft_;
  std::array<Record, kGuessGrades> by_grade_;
  Record all_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SPECULATION_SCORED_DRAFTER_H_
