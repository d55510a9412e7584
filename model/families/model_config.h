// What a model's settings say, before its tensors are looked at.
#ifndef PLIMSOLL_MODEL_FAMILIES_MODEL_CONFIG_H_
#define PLIMSOLL_MODEL_FAMILIES_MODEL_CONFIG_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/families/family.h"
#include "model/families/quantization.h"
#include "model/formats/metadata.h"
#include "model/spec.h"

namespace plimsoll {

// The shapes of one layer, from which binding makes its blocks.
struct LayerConfig {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  bool is_local = false;  // It keeps to the window, and has the second RoPE if there is one.
  std::optional<float> query_scale;
  Activation activation = Activation::kSilu;
  int ffn_width = 0;     // Of its dense feed-forward; 0 if it has none.
  int expert_width = 0;  // Of one expert; 0 if it has none.
  bool is_recurrent = false;
  std::optional<int> kv_layer;  // As in AttentionSpec.
  bool key_makes_values = false;
};

struct ModelConfig {
  // Without layers, tensors, vocab and totals. The name and the quantisation may be empty.
  ModelSpec spec;
  std::vector<LayerConfig> layers;
  const Family* family = nullptr;
  const TensorNames* names = nullptr;
  int experts = 0;  // In each layer that has them.
  int active_experts = 0;
  bool renormalises_experts = true;
  RoutingRule routing;
  int window = 0;              // Of the local layers; 0 if they see as much as the others.
  DeltaNetSpec delta_net;      // Only its sizes, which every recurrent layer has.
  LatentAttentionSpec latent;  // Only its sizes and its scale.
  RopePairs latent_pairs = RopePairs::kAdjacent;
  SparseAttentionSpec sparse;  // Only the sizes of its index.
  NgramSpec ngrams;            // Without tensors.
  int ngram_layer = -1;
  int streams = 1;
  int mixer_rank = 0;
  int shared_expert_width = 0;
  int layer_input_width = 0;
  Clamping clamping;
  bool yarn_truncates = true;                 // Where a GGUF does not say.
  std::vector<std::string> skipped_prefixes;  // Of tensors that generating text does not use.
  bool may_have_prediction_layer = false;
  // If set, the config has one layer, and the names of its tensors start with this.
  std::string lone_layer_prefix;
  int original_context = 0;  // Of a GGUF, for the LongRoPE tensors that it may have.
  bool may_tie_head = true;
  bool norms_lack_one = false;
  bool has_ffn_biases = true;  // If not, those in a GPTQ checkpoint are placeholders.
  bool is_multimodal = false;
  std::optional<Quantization> quantization;

  bool is_gguf() const { return names == &kGgufNames; }
};

// Both refuse by name any setting that the forward pass would otherwise get wrong.
absl::StatusOr<ModelConfig> ConfigFromGguf(const Metadata& metadata);
absl::StatusOr<ModelConfig> ConfigFromJson(const Metadata& config);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FAMILIES_MODEL_CONFIG_H_
