// What an Ollama model's Modelfile adds to its GGUF: parameters, a system message and examples.
#include <algorithm>
#include <limits>
#include <string>

#include "base/status.h"
#include "model/formats/json.h"
#include "model/formats/ollama_store.h"
#include "nlohmann/json.hpp"
#include "text/text_settings.h"

namespace plimsoll {
namespace {

template <typename T>
void ReadParameter(const nlohmann::json& parameters, const char* key, std::optional<T>& out) {
  if (!parameters.contains(key) || parameters[key].is_null()) return;
  constexpr double kLargest = std::numeric_limits<int>::max();
  out = static_cast<T>(std::clamp(parameters[key].get<double>(), -kLargest, kLargest));
}

void ReadOllamaParameters(const nlohmann::json& parameters, RequestDefaults& defaults) {
  SamplingChoices& sampling = defaults.sampling;
  ReadParameter(parameters, "temperature", sampling.temperature);
  ReadParameter(parameters, "top_k", sampling.top_k);
  ReadParameter(parameters, "top_p", sampling.top_p);
  ReadParameter(parameters, "min_p", sampling.min_p);
  ReadParameter(parameters, "repeat_penalty", sampling.repetition_penalty);
  ReadParameter(parameters, "presence_penalty", sampling.presence_penalty);
  ReadParameter(parameters, "frequency_penalty", sampling.frequency_penalty);
  ReadParameter(parameters, "repeat_last_n", sampling.penalty_window);
  AssumeLlamaCppWindow(sampling);
  std::optional<int> seed;
  ReadParameter(parameters, "seed", seed);
  if (seed > 0) sampling.seed = *seed;
  ReadParameter(parameters, "num_predict", defaults.max_tokens);
  if (defaults.max_tokens <= 0) defaults.max_tokens.reset();
  defaults.stop = parameters.value("stop", std::vector<std::string>());
}

void ReadOllamaMessages(const nlohmann::json& messages, RequestDefaults& defaults) {
  for (const nlohmann::json& message : messages) {
    defaults.examples.push_back({.role = message.at("role").get<std::string>(),
                                 .content = message.at("content").get<std::string>()});
  }
}

}  // namespace

absl::StatusOr<RequestDefaults> ReadOllamaDefaults(const TextAssets& assets) {
  RequestDefaults defaults;
  if (const auto system = assets.files.find(kOllamaSystem); system != assets.files.end()) {
    defaults.system = system->second;
  }
  for (const auto& [name, read] : {std::pair{kOllamaParameters, &ReadOllamaParameters},
                                   std::pair{kOllamaMessages, &ReadOllamaMessages}}) {
    const auto file = assets.files.find(name);
    if (file == assets.files.end()) continue;
    ASSIGN_OR_RETURN(const nlohmann::json json, ParseJson(name, file->second));
    try {
      read(json, defaults);
    } catch (const nlohmann::json::exception& error) {
      return InvalidArgument("its layer {} is malformed: {}", name, error.what());
    }
  }
  return defaults;
}

}  // namespace plimsoll
