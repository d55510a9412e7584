// What a model's settings say, before its tensors are looked at.
#ifndef PLIMSOLL_MODEL_FAMILIES_MODEL_CONFIG_H_
#define PLIMSOLL_MODEL_FAMILIES_MODEL_CONFIG_H_

#include <optional>

#include "absl/status/statusor.h"
#include "model/families/family.h"
#include "model/families/quantization.h"
#include "model/formats/metadata.h"
#include "model/spec.h"

namespace plimsoll {

struct ModelConfig {
  // Without tensors, vocab and totals. The name and the quantisation may be empty.
  ModelSpec spec;
  const Family* family = nullptr;
  const TensorNames* names = nullptr;
  int experts = 0;           // In each layer that has them.
  int original_context = 0;  // Of a GGUF, for the LongRoPE tensors that it may have.
  bool may_tie_head = true;
  bool norms_lack_one = false;
  bool has_ffn_biases = true;  // If not, those in a GPTQ checkpoint are placeholders.
  bool is_multimodal = false;
  std::optional<Quantization> quantization;
};

// Both refuse by name any setting that the forward pass would otherwise get wrong.
absl::StatusOr<ModelConfig> ConfigFromGguf(const Metadata& metadata);
absl::StatusOr<ModelConfig> ConfigFromJson(const Metadata& config);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FAMILIES_MODEL_CONFIG_H_
