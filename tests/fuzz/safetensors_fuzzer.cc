// Input: config.json, the index and quantize_config.json, each ending in a zero byte and absent if
// empty; then a safetensors file, as ExpandWeights takes it.
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/model_checks.h"

namespace plimsoll {

void Fuzz(std::string_view input) {
  const ScratchFolder folder;
  for (const char* name : {"config.json", "model.safetensors.index.json", "quantize_config.json"}) {
    if (const std::string_view text = TakePart(input); !text.empty()) folder.Write(name, text);
  }
  const std::filesystem::path weights = folder.Write("model.safetensors", ExpandWeights(input));
  ExerciseModel(weights.parent_path());
}

}  // namespace plimsoll
