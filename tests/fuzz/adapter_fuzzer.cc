// Input: adapter_config.json, or nothing for a GGUF adapter, and a zero byte; the size of the
// adapter's weights in decimal, and a zero byte; those weights; and the model's GGUF. Both files
// are as ExpandWeights takes them.
#include "absl/strings/numbers.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/model_checks.h"

namespace plimsoll {

void Fuzz(std::string_view input) {
  const ScratchFolder folder;
  const std::string_view settings = TakePart(input);
  size_t size = 0;
  if (!absl::SimpleAtoi(std::string(TakePart(input)), &size) || size > input.size()) return;
  const std::string adapter =
      folder.Write(settings.empty() ? "adapter.gguf" : "adapter_model.safetensors",
                   ExpandWeights(input.substr(0, size)));
  if (!settings.empty()) folder.Write("adapter_config.json", settings);
  ExerciseModel(folder.Write("model.gguf", ExpandWeights(input.substr(size))), adapter);
}

}  // namespace plimsoll
