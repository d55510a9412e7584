#include "coordinator/sharing/routing.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

namespace plimsoll {

size_t ChooseRoute(std::span<const RouteChoice> choices, int prompt_tokens) {
  // Speeds count in quarters of the best, so that replicas which are nearly alike take turns.
  constexpr double kSpeedSteps = 4;
  // A prefix must save this part of what the least loaded would compute.
  constexpr int kPartsPerSaving = 4;
  // Past twice the least load and this many sequences, a popular prefix is worth a second copy.
  constexpr double kSpareSequences = 4;
  const double fastest =
      std::ranges::max(choices, {}, &RouteChoice::tokens_per_second).tokens_per_second;
  const auto load = [fastest](const RouteChoice& choice) {
    const double speed =
        std::max(1.0, std::round(kSpeedSteps * choice.tokens_per_second / fastest));
    return (choice.sequences + 1) * kSpeedSteps / speed;
  };
  const RouteChoice* lightest = &*std::ranges::min_element(
      choices, {},
      [&](const RouteChoice& choice) { return std::pair(load(choice), choice.last_chosen); });
  const RouteChoice* best = lightest;
  const auto rank = [&](const RouteChoice& choice) {
    return std::tuple(-choice.cached_tokens, load(choice), choice.last_chosen);
  };
  for (const RouteChoice& choice : choices) {
    const int saved = choice.cached_tokens - lightest->cached_tokens;
    const bool pays = kPartsPerSaving * saved >= prompt_tokens - lightest->cached_tokens;
    const bool has_room = load(choice) <= 2 * load(*lightest) + kSpareSequences;
    if (pays && has_room && rank(choice) < rank(*best)) best = &choice;
  }
  return best - choices.data();
}

}  // namespace plimsoll
