// Input: a text and then the files named below, with zero bytes between them.
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/text_checks.h"

namespace plimsoll {

void Fuzz(std::string_view input) {
  const std::string_view text = TakePart(input);
  TextAssets assets = {.origin = "model"};
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "generation_config.json",
                           "config.json", "special_tokens_map.json", "chat_template.json"}) {
    if (!input.empty()) assets.files[name] = TakePart(input);
  }
  ExerciseTokenizer(assets, text);
}

}  // namespace plimsoll
