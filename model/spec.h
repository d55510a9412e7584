// A model's shape and where its tensors lie, whatever file format it came from. Plain data.
#ifndef PLIMSOLL_MODEL_SPEC_H_
#define PLIMSOLL_MODEL_SPEC_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/tensor_type.h"

namespace plimsoll {

struct TensorOrigin;

// Row-major. A matrix has a row per output and a column per input; a vector is one row of F32, F16
// or BF16.
struct Tensor {
  std::string name;
  TensorType type = TensorType::kF32;
  int rows = 0;
  int columns = 0;
  int file = 0;        // Index into Model::files.
  int64_t offset = 0;  // Bytes from the start of that file.
  int stack = 1;       // Matrices of this shape: one for each expert.
  // Its columns are not in the order of its inputs, as with GPTQ's act-order. Ranks cannot share
  // such a matrix by columns. Never set for a down projection or in a layer of experts.
  bool reordered = false;
  // How model/weights/tensor_reader.h makes it from the files. Null if its bytes lie at `offset` as
  // they are.
  std::shared_ptr<const TensorOrigin> origin;

  int64_t bytes() const { return RowBytes(type, columns) * rows * stack; }
};

// A matrix, and the vector of `rows` values that is added to its product.
struct Projection {
  Tensor weight;
  std::optional<Tensor> bias;
};

enum class Activation { kSilu, kGeluTanh };

// Makes a feed-forward a mixture: gate, up and down are stacks, with no biases, and each token is
// given to the `active` experts that the router scores highest.
struct ExpertsSpec {
  Tensor router;  // [experts, hidden], with at most kMaxExperts rows
  int active = 0;
  bool renormalises = true;  // Whether the chosen experts' weights are scaled to add up to 1.
};

inline constexpr int kMaxExperts = 512;
inline constexpr int kMaxActiveExperts = 16;

// Layers may differ from each other in every field.
struct LayerSpec {
  int heads = 0;
  int kv_heads = 0;   // Divides `heads`.
  int head_dim = 0;   // A multiple of 8, at most 256.
  int ffn_width = 0;  // Of one expert, if it has experts.
  // A token sees itself and window - 1 before it; 0: all. A model's windowed layers share one size.
  int window = 0;
  int rope = 0;                      // Index into ModelSpec::ropes.
  std::optional<float> query_scale;  // Absent: 1 / sqrt(head_dim).
  Activation activation = Activation::kSilu;

  Tensor attention_norm;  // [hidden]
  Projection query;       // [heads * head_dim, hidden]
  Projection key;         // [kv_heads * head_dim, hidden]
  Projection value;       // [kv_heads * head_dim, hidden]
  Projection output;      // [hidden, heads * head_dim]
  Tensor ffn_norm;        // [hidden]
  Projection gate;        // [ffn_width, hidden]
  Projection up;          // [ffn_width, hidden]
  Projection down;        // [hidden, ffn_width]
  std::optional<ExpertsSpec> experts;

  std::optional<Tensor> query_norm, key_norm;  // [head_dim]; both or neither
  // [hidden]. Of the output and down projections' results, before they join the residual stream.
  std::optional<Tensor> post_attention_norm, post_ffn_norm;
};

// Which two values of a head turn together: 2i with 2i + 1, or i with i + dims / 2.
enum class RopePairs { kAdjacent, kHalves };

struct RopeRates {
  // [dims / 2] radians per position, with any scaling that the header describes. The first `dims`
  // values of a head turn.
  std::vector<float> frequencies;
  // [dims / 2], which divide `frequencies`. This is how a GGUF carries Llama 3 scaling.
  std::optional<Tensor> divisors;
  float magnitude = 1;  // Multiplies the values that turn, in queries and keys.
};

struct RopeSpec {
  RopePairs pairs = RopePairs::kAdjacent;
  RopeRates rates;
  // LongRoPE has other rates, as many, for a context of up to `short_context`. The planned context
  // chooses, and not a sequence's length, because cached keys cannot be turned again.
  int short_context = 0;
  RopeRates short_rates;

  const RopeRates& RatesFor(int context) const {
    return context <= short_context ? short_rates : rates;
  }
  int dims() const { return 2 * static_cast<int>(rates.frequencies.size()); }
};

struct ModelSpec {
  std::string name;          // For people and for the API's model list.
  std::string family;        // "llama", "qwen2"
  std::string quantisation;  // "Q4_K_M", "BF16"
  int hidden = 0;            // A multiple of 8, as is every ffn_width.
  int vocab = 0;
  int trained_context = 0;
  float norm_epsilon = 0;
  float embedding_scale = 1;
  std::vector<RopeSpec> ropes;

  Tensor embedding;  // [vocab, hidden]
  std::vector<LayerSpec> layers;
  Tensor final_norm;           // [hidden]
  std::optional<Tensor> head;  // [vocab, hidden]; absent when tied to `embedding`.

  int64_t weight_bytes = 0;  // Of all tensors in the files.
  int64_t parameters = 0;
  std::optional<TensorType> quantised_on_load;  // See model/weights/quantize.h.

  const Tensor& head_or_embedding() const { return head ? *head : embedding; }
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_SPEC_H_
