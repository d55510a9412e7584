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
  std::vector<int64_t> end_tokens;  // As the files give them: unchecked.
  SamplingDefaults sampling_defaults;
};

absl::StatusOr<Vocabulary> ReadGgufVocabulary(const Metadata& gguf);
TextSettings ReadGgufSettings(const Metadata& gguf);

absl::StatusOr<Vocabulary> ReadFolderVocabulary(const TextAssets& assets);
absl::StatusOr<TextSettings> ReadFolderSettings(const TextAssets& assets);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_TEXT_SETTINGS_H_
