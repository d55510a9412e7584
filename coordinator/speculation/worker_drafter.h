#ifndef PLIMSOLL_COORDINATOR_SPECULATION_WORKER_DRAFTER_H_
#define PLIMSOLL_COORDINATOR_SPECULATION_WORKER_DRAFTER_H_

#include <algorithm>
#include <cmath>

#include "coordinator/speculation/drafter.h"

namespace plimsoll {

// Passes on what the prediction layer or the draft model has guessed, on the rank that samples. Its
// grade is the probability that the network gave the token.
class WorkerDrafter final : public Drafter {
 public:
  // `tokens` start at `position`. Their log-probabilities come from a peer, and may be any numbers.
  void Deliver(int position, std::span<const int32_t> tokens, std::span<const float> logprobs) {
    position_ = position;
    guesses_.clear();
    for (size_t i = 0; i < std::min(tokens.size(), logprobs.size()); ++i) {
      const float probability = logprobs[i] < 0 ? std::exp(logprobs[i]) : 1;
      guesses_.push_back(
          {tokens[i], std::min(kGuessGrades - 1, static_cast<int>(probability * kGuessGrades))});
    }
  }
  // Of the last delivery; 0 before the first.
  int position() const { return position_; }

  std::vector<Guess> Continue(std::span<const int32_t> tokens, int most) override {
    if (std::ssize(tokens) != position_) return {};
    return {guesses_.begin(), guesses_.begin() + std::min<int64_t>(most, std::ssize(guesses_))};
  }
  // Even an unsure guess is often right, since the model's sample has the same noise.
  double PriorOf(int grade) const override { return 0.3 + 0.6 * grade / (kGuessGrades - 1); }

 private:
  int position_ = 0;
  std::vector<Guess> guesses_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SPECULATION_WORKER_DRAFTER_H_
