#ifndef PLIMSOLL_COORDINATOR_SPECULATION_NGRAM_DRAFTER_H_
#define PLIMSOLL_COORDINATOR_SPECULATION_NGRAM_DRAFTER_H_

#include <optional>

#include "coordinator/speculation/drafter.h"

namespace plimsoll {

// Finds the longest run of the sequence's last tokens that also stands earlier in it, or in the
// client's prediction, and guesses what followed there. Its grade is the length of that run.
//
// It keeps no index. A search reads 4 bytes for each token, where a step's attention reads
// thousands, and none is needed while a long copy goes on.
class NgramDrafter final : public Drafter {
 public:
  // `prediction` is expected to start where the prompt ends. It may be empty, and must outlive
  // this.
  NgramDrafter(std::span<const int32_t> prediction, int prompt_tokens);

  std::vector<Guess> Continue(std::span<const int32_t> tokens, int most) override;
  double PriorOf(int grade) const override;

 private:
  struct Place {
    bool in_prediction = false;
    int index = 0;  // Of the token that would come next.
  };
  struct Match {
    Place place;
    int length = 0;
  };
  // The last place that was surely being copied, when the sequence had `tokens`.
  struct Anchor {
    Place place;
    int tokens = 0;
  };

  int MatchLength(std::span<const int32_t> tokens, Place place) const;
  Match FindMatch(std::span<const int32_t> tokens) const;

  std::span<const int32_t> prediction_;
  int prompt_tokens_;
  std::optional<Anchor> anchor_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SPECULATION_NGRAM_DRAFTER_H_
