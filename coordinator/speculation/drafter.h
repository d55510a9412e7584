#ifndef PLIMSOLL_COORDINATOR_SPECULATION_DRAFTER_H_
#define PLIMSOLL_COORDINATOR_SPECULATION_DRAFTER_H_

#include <cstdint>
#include <span>
#include <vector>

namespace plimsoll {

// A drafter sorts its guesses into grades, by how good its evidence is. How often each grade is
// right is then measured: see ScoredDrafter.
inline constexpr int kGuessGrades = 8;

struct Guess {
  int32_t token = 0;
  int grade = 0;
};

// Guesses how one sequence goes on. It is called under the coordinator's lock, so it must be quick.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // At most `most` tokens, which follow `tokens`. Those only grow from call to call.
  virtual std::vector<Guess> Continue(std::span<const int32_t> tokens, int most) = 0;
  // The chance that a guess of this grade is right if those before it were, until that is measured.
  virtual double PriorOf(int grade) const = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SPECULATION_DRAFTER_H_
