// How many of each sequence's guesses a step should check.
#ifndef PLIMSOLL_COORDINATOR_SPECULATION_DRAFT_LENGTHS_H_
#define PLIMSOLL_COORDINATOR_SPECULATION_DRAFT_LENGTHS_H_

#include <span>
#include <vector>

#include "planner/cost/draft_costs.h"

namespace plimsoll {

// One sequence of the step.
struct DraftBid {
  int certain = 1;              // Its rows without drafts.
  std::vector<double> chances;  // As in Draft.
};

// Whether even a guess that is sure to be right would pay, in a step of so many sequences. It does
// not once arithmetic sets the step's time, since its row might as well be another sequence's.
bool DraftsMayPay(const DraftCosts& costs, int sequences);

// The lengths with which the step is expected to yield most tokens a second. They come to at most
// `most_drafts` in all.
std::vector<int> ChooseDraftLengths(const DraftCosts& costs, std::span<const DraftBid> bids,
                                    int most_drafts);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SPECULATION_DRAFT_LENGTHS_H_
