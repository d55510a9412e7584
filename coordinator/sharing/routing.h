// Which replica a request goes to.
#ifndef PLIMSOLL_COORDINATOR_SHARING_ROUTING_H_
#define PLIMSOLL_COORDINATOR_SHARING_ROUTING_H_

#include <cstdint>
#include <span>

namespace plimsoll {

struct RouteChoice {
  int cached_tokens = 0;  // Of the request's prompt.
  int sequences = 0;      // Running or waiting.
  double tokens_per_second = 1;
  int64_t last_chosen = 0;  // Higher is later.
};

// The index of the one that holds most of the prompt, unless that saves little or it is far busier
// than another. Otherwise the least loaded for its speed; among equals, each in turn.
size_t ChooseRoute(std::span<const RouteChoice> choices, int prompt_tokens);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SHARING_ROUTING_H_
