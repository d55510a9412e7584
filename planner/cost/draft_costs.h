// What drafts cost under one plan. The plan's estimate and the coordinator's choices both use it.
#ifndef PLIMSOLL_PLANNER_COST_DRAFT_COSTS_H_
#define PLIMSOLL_PLANNER_COST_DRAFT_COSTS_H_

#include <utility>
#include <vector>

namespace plimsoll {

// Seconds as a function of a step's rows: its tokens, each of which is sampled.
class RowSeconds {
 public:
  RowSeconds() = default;
  // Of 1, 2, 4, ... rows. There are at least two, and each is more than the one before.
  explicit RowSeconds(std::vector<double> by_doubling) : by_doubling_(std::move(by_doubling)) {}

  // On straight lines between those, and on the last line after them. 0 if it was given none.
  double operator()(double rows) const;

 private:
  std::vector<double> by_doubling_;
};

struct DraftCosts {
  // Drafts of one length for sequences that are all alike, step after step.
  struct Pace {
    int length = 0;
    double tokens_per_second = 0;
  };

  RowSeconds step;
  RowSeconds drafter_pass;  // Which guesses one token for each row. 0 without a drafter.
  // Added to a step with drafts, where the workers would otherwise not wait for the coordinator.
  double turn_seconds = 0;
  // With recurrent state, a rejected draft takes back its whole run, whose other tokens are then
  // computed again.
  bool recomputes = false;

  // `acceptance` is the chance that a guess is right if those before it were.
  Pace PaceOf(int length, int sequences, double acceptance) const;
  Pace BestPace(int longest, int sequences, double acceptance) const;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_COST_DRAFT_COSTS_H_
