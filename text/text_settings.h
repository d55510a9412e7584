// Reading TextAssets. Each file format gives the same two things.
#ifndef PLIMSOLL_TEXT_TEXT_SETTINGS_H_
#define PLIMSOLL_TEXT_TEXT_SETTINGS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "model/model.h"
#include "text/chat/chat_template.h"
#include "text/text_model.h"
#include "text/tokenizer/vocabulary.h"

namespace plimsoll {

struct TextSettings {
  ChatTemplate::Source chat;
  // As the files give them: unchecked.
  std::vector<int64_t> end_tokens;
  std::vector<int64_t> suppressed_tokens;
  SamplingChoices sampling;
};

absl::StatusOr<Vocabulary> ReadGgufVocabulary(const Metadata& gguf);
TextSettings ReadGgufSettings(const Metadata& gguf);

// Gives a repetition penalty that was chosen for llama.cpp or Ollama the window that it has there.
void AssumeLlamaCppWindow(SamplingChoices& sampling);

// Empty unless the model comes from an Ollama store.
absl::StatusOr<RequestDefaults> ReadOllamaDefaults(const TextAssets& assets);

absl::StatusOr<Vocabulary> ReadFolderVocabulary(const TextAssets& assets);
absl::StatusOr<TextSettings> ReadFolderSettings(const TextAssets& assets);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_TEXT_SETTINGS_H_
