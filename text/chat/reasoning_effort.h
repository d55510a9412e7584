// How hard a model is asked to reason, in OpenAI's words.
#ifndef PLIMSOLL_TEXT_CHAT_REASONING_EFFORT_H_
#define PLIMSOLL_TEXT_CHAT_REASONING_EFFORT_H_

#include <string_view>
#include <vector>

namespace plimsoll {

// From least to most.
inline constexpr std::string_view kReasoningEfforts[] = {"none", "minimal", "low", "medium",
                                                         "high", "xhigh",   "max"};

// Those that a template takes as its variable `reasoning_effort`, in order. None if it has no such
// variable.
std::vector<std::string_view> FindReasoningEfforts(std::string_view template_source);

// The one of `offered` that is nearest to `wanted`; of two, the greater. `offered` is not empty.
std::string_view NearestEffort(std::string_view wanted,
                               const std::vector<std::string_view>& offered);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_CHAT_REASONING_EFFORT_H_
