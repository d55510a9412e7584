// Input: a GGUF file, as ExpandWeights takes it.
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/model_checks.h"
#include "tests/fuzz/text_checks.h"

namespace plimsoll {

void Fuzz(std::string_view input) {
  const ScratchFolder folder;
  const std::string path = folder.Write("model.gguf", ExpandWeights(input));
  ExerciseModel(path);
  const absl::StatusOr<TextAssets> assets = ReadTextAssets(path);
  if (Accepted(assets)) ExerciseTokenizer(*assets, "<s>It's  12 °C,\nab the 🦙 said<|im_end|>");
}

}  // namespace plimsoll
