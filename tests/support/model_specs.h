// Models as the planner sees them: shapes and tensor types, with no file behind them.
#ifndef PLIMSOLL_TESTS_SUPPORT_MODEL_SPECS_H_
#define PLIMSOLL_TESTS_SUPPORT_MODEL_SPECS_H_

#include <random>
#include <string_view>

#include "model/spec.h"

namespace plimsoll {

struct ModelShape {
  std::string_view name;
  int layers;
  int hidden;
  int ffn_width;
  int heads;
  int kv_heads;
  int head_dim;
  int vocab;
  int trained_context;
  bool qkv_bias = false;
  bool tied_head = false;
  int experts = 0;
  int active_experts = 0;
  int window = 0;
  int full_every = 0;  // Every so many layers one has no window; 0: none.
  bool head_norms = false;
  bool post_norms = false;
};

// "llama-3.1-70b", "qwen2-72b" and the others of the table in model_specs.cc. Throws on any other.
ModelShape ShapeNamed(std::string_view name);

// With the tensor types that llama.cpp's quantiser picks for F16, BF16, Q8_0, Q6_K, Q5_K_M, Q4_K_M,
// Q4_0 or Q3_K_S.
ModelSpec SpecOf(const ModelShape& shape, std::string_view quantisation);

// A layer of this shape with every matrix in one type, or a narrower block's where it must be.
LayerSpec LayerOf(const ModelShape& shape, TensorType type);

inline AttentionSpec& AttentionOf(LayerSpec& layer) {
  return std::get<AttentionSpec>(layer.blocks.front().op);
}

// Brings weight_bytes and parameters up to date after layers were changed.
void Recount(ModelSpec& model);

// Awkward shapes and mixed types, some with experts, windows, extra norms or reordered columns. One
// in three has layers of different shapes.
ModelSpec RandomSpec(std::mt19937& random, int most_layers, int most_ffn_blocks);

// From `low` to `high` inclusive, the same with every standard library.
inline int RandomInt(std::mt19937& random, int low, int high) {
  return low + static_cast<int>(random() % (high - low + 1));
}

}  // namespace plimsoll

#endif  // PLIMSOLL_TESTS_SUPPORT_MODEL_SPECS_H_
