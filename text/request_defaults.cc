#include "text/request_defaults.h"

namespace plimsoll {
namespace {

template <typename T>
std::optional<T> FirstSet(const std::optional<T>& first, const std::optional<T>& second) {
  return first ? first : second;
}

template <typename T>
T FirstFilled(const T& first, const T& second) {
  return first.empty() ? second : first;
}

}  // namespace

SamplingChoices SamplingChoices::Or(const SamplingChoices& fallback) const {
  // A window belongs to the repetition penalty that it was chosen for.
  const bool replaces_penalty = repetition_penalty.has_value();
  return {.temperature = FirstSet(temperature, fallback.temperature),
          .top_k = FirstSet(top_k, fallback.top_k),
          .top_p = FirstSet(top_p, fallback.top_p),
          .min_p = FirstSet(min_p, fallback.min_p),
          .repetition_penalty = FirstSet(repetition_penalty, fallback.repetition_penalty),
          .presence_penalty = FirstSet(presence_penalty, fallback.presence_penalty),
          .frequency_penalty = FirstSet(frequency_penalty, fallback.frequency_penalty),
          .penalty_window =
              replaces_penalty ? penalty_window : FirstSet(penalty_window, fallback.penalty_window),
          .seed = FirstSet(seed, fallback.seed)};
}

RequestDefaults RequestDefaults::Or(const RequestDefaults& fallback) const {
  return {.sampling = sampling.Or(fallback.sampling),
          .max_tokens = FirstSet(max_tokens, fallback.max_tokens),
          .stop = FirstFilled(stop, fallback.stop),
          .system = FirstSet(system, fallback.system),
          .examples = FirstFilled(examples, fallback.examples),
          .template_arguments_json =
              FirstFilled(template_arguments_json, fallback.template_arguments_json)};
}

}  // namespace plimsoll
