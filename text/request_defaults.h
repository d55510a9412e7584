#ifndef PLIMSOLL_TEXT_REQUEST_DEFAULTS_H_
#define PLIMSOLL_TEXT_REQUEST_DEFAULTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "text/conversation.h"

namespace plimsoll {

// The sampling settings that one party names: a request, a server or a model's publisher.
struct SamplingChoices {
  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  // Penalties count only this many of the latest tokens: none if 0, and all if -1.
  std::optional<int> penalty_window;
  std::optional<uint64_t> seed;  // Choice i uses seed + i.

  // These, with `fallback`'s where they name none.
  SamplingChoices Or(const SamplingChoices& fallback) const;
};

// What a request gets where it says nothing.
struct RequestDefaults {
  SamplingChoices sampling;
  std::optional<int> max_tokens;
  std::vector<std::string> stop;
  // For a conversation that has no system message. An empty one stands for none.
  std::optional<std::string> system;
  std::vector<ChatMessage> examples;    // Turns that come before the conversation's own.
  std::string template_arguments_json;  // An object, or empty.

  RequestDefaults Or(const RequestDefaults& fallback) const;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REQUEST_DEFAULTS_H_
