// Everything about a model that concerns text, and none of its weights.
#ifndef PLIMSOLL_TEXT_TEXT_MODEL_H_
#define PLIMSOLL_TEXT_TEXT_MODEL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/model.h"
#include "text/chat/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace plimsoll {

// What the model's publisher recommends, from generation_config.json or `general.sampling.*`.
struct SamplingDefaults {
  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
};

struct TextModel {
  Tokenizer tokenizer;
  std::optional<ChatTemplate> chat_template;  // Base models have none.
  std::vector<int32_t> end_tokens;            // Each ends a reply. Sorted.
  SamplingDefaults sampling_defaults;
};

// Refuses an unknown kind of tokenizer or pre-tokenizer by name.
absl::StatusOr<Tokenizer> LoadTokenizer(const TextAssets& assets);

// `template_override` is Jinja text, and must parse. The model's own template need not: its error
// comes when chatting.
absl::StatusOr<TextModel> LoadTextModel(const TextAssets& assets,
                                        const std::optional<std::string>& template_override);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_TEXT_MODEL_H_
