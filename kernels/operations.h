// The arguments of the operations that a forward pass is made of. Every pointer is device memory.
// Activations are dense row-major floats. An output may not overlap an input unless it says so.
// `kName` is what a profile calls the operation.
#ifndef PLIMSOLL_KERNELS_OPERATIONS_H_
#define PLIMSOLL_KERNELS_OPERATIONS_H_

#include <cstddef>
#include <cstdint>
#include <variant>

#include "base/arithmetic.h"
#include "base/range.h"
#include "kernels/shapes.h"
#include "model/operator_options.h"
#include "model/tensor_type.h"

namespace plimsoll {

// A weight matrix in the back end's own packing. `rows` is any positive number; `columns` is a
// multiple of 8 and of the type's block. The matrices of one operation may differ in type.
struct Matrix {
  std::byte* data = nullptr;  // PackedMatrixBytes(...) bytes
  TensorType type = TensorType::kF32;
  int rows = 0;
  int columns = 0;
  const float* bias = nullptr;  // [rows], added to the product; may be null
  // [columns]: column i multiplies input column_order[i]. Null: input i. Only Qkv, the two
  // projections and GateUp take one, and each of their matrices may have its own.
  const int32_t* column_order = nullptr;
  // Multiplies every weight, if HasMatrixScale(type). Only UploadRows reads it, and packs it in.
  float scale = 1;
};

// Matrices of one shape and type, `stride_bytes` apart. Their biases, if any, follow one another.
struct MatrixStack {
  Matrix first;
  int64_t stride_bytes = 0;  // A multiple of kDeviceAlignment.

  PLIMSOLL_HOST_DEVICE Matrix operator[](int index) const {
    Matrix matrix = first;
    matrix.data += index * stride_bytes;
    if (matrix.bias != nullptr) matrix.bias += index * matrix.rows;
    return matrix;
  }
};

// x / sqrt(mean(x * x) + epsilon) * gain
struct RmsNorm {
  const float* gain = nullptr;  // [hidden]
  float epsilon = 0;
};

// The slot of a token that only pads a step to the size of a recording.
inline constexpr int32_t kPaddingSlot = -1;

// The tokens of a step. Runs are in order, cover all tokens and have different slots.
//
// On a GPU, the last runs may be empty and the last tokens may be padding, at position 0 and in no
// run. Padding leaves no state, and its rows of any buffer may hold anything, NaN too.
struct Batch {
  int num_tokens = 0;
  int num_runs = 0;
  const Run* runs = nullptr;           // [num_runs]
  const int32_t* positions = nullptr;  // [num_tokens]
  const int32_t* slots = nullptr;      // [num_tokens]
  // [slots, pages_per_slot]: position p of a slot is in page page_table[slot][p / kPageTokens].
  const int32_t* page_table = nullptr;
  int pages_per_slot = 0;
};

// One layer's pages. The order of bytes within a page is the back end's own. What lies past a
// sequence's last position is stale, may be NaN, and must not reach a result.
struct KvCache {
  std::byte* pages = nullptr;  // [num_pages, KvPageBytes(...)]
  TensorType type = TensorType::kF16;
  int kv_heads = 0;
  int head_dim = 0;  // A multiple of 8, at most kMaxHeadDim.
};

// out[t] = scale * row (tokens[t] - first_token) of the table, or zeros when it has no such row.
struct EmbedArgs {
  static constexpr char kName[] = "embed";

  Matrix table;
  int first_token = 0;
  float scale = 1;
  const int32_t* tokens = nullptr;  // [num_tokens]
  int num_tokens = 0;
  float* out = nullptr;  // [num_tokens, table.columns]
};

// Normalises, projects to queries, keys and values, normalises each query and key head if there
// are gains for that, applies RoPE, and writes keys and values into the cache. With a cache of no
// KV heads it makes only queries.
struct QkvArgs {
  static constexpr char kName[] = "norm, QKV, RoPE";

  Batch batch;
  const float* x = nullptr;  // [num_tokens, hidden]
  RmsNorm norm;
  Matrix query, key, value;
  const float* query_gain = nullptr;  // [head_dim]; with norm.epsilon
  const float* key_gain = nullptr;    // Only with a query gain.
  bool normalises_values = false;     // Each head, with no gain.
  RopePairs rope_pairs = RopePairs::kAdjacent;
  int rope_dims = 0;                        // Even, at most head_dim.
  const float* rope_frequencies = nullptr;  // [rope_dims / 2] radians per position
  float rope_magnitude = 1;                 // Multiplies the values that turn.
  KvCache cache;
  float* queries = nullptr;   // [num_tokens, query.rows]
  float* keys = nullptr;      // [num_tokens, key.rows]; scratch
  float* values = nullptr;    // [num_tokens, value.rows]; scratch
  bool is_projected = false;  // Those three hold their products already, with any biases.
};

// Causal attention over the cache, which already holds this step's tokens.
struct AttendArgs {
  static constexpr char kName[] = "attention";

  Batch batch;
  const float* queries = nullptr;  // [num_tokens, heads, head_dim]
  int heads = 0;
  // Head h reads KV head (h + group_offset) / group_size. A slice may start and end inside a group.
  int group_size = 1;
  int group_offset = 0;
  float scale = 1;
  // Position p sees those above p - window; 0: all. A page that lies wholly before the window of a
  // run's first token belongs to someone else by now: it may be NaN, and should cost no time.
  int window = 0;
  KvCache cache;
  float* out = nullptr;  // [num_tokens, heads, head_dim], with tokens `out_stride` floats apart
  int out_stride = 0;    // Every token's start is a multiple of 16 bytes.
  // [heads]: a score that joins the softmax's denominator and has no value. May be null.
  const float* sinks = nullptr;
};

// The gated delta rule, between a delta net's projections. For each token, in order:
//  1. Each channel of the queries, keys and values goes through a causal convolution and SiLU.
//  2. Each head of q and k is scaled to length 1, and q then by 1 / sqrt(key_dim).
//  3. For each value head, with its state S of [key_dim, value_dim]:
//       S *= exp(decay_rate * softplus(decay + decay_bias))
//       S += sigmoid(strength) * k (v - S^T k)^T
//       out = norm(S^T q) * silu(gate)
// The batch's table is [slots, 2]. A run starts from the state in its first entry, or from zeros at
// position 0, and leaves its state in the second. They may be the same. No run reads an entry that
// another run of the step writes.
struct DeltaNetArgs {
  static constexpr char kName[] = "delta rule";
  enum Part { kQuery, kKey, kValue, kParts };

  Batch batch;
  int key_heads = 0;
  int value_heads = 0;  // A multiple of key_heads.
  int key_dim = 0;      // Both are multiples of 8, at most kMaxDeltaHeadDim.
  int value_dim = 0;
  int taps = 0;  // At most kMaxConvolutionTaps. The last is on the newest token.
  // Value head j has key head j % key_heads if tiled, and otherwise j / (value_heads / key_heads).
  bool is_tiled = false;
  const float* inputs[kParts] = {};     // [num_tokens, Width(part)]
  const float* filters[kParts] = {};    // [Width(part), taps]
  const float* gates = nullptr;         // [num_tokens, Width(kValue)]
  const float* strengths = nullptr;     // [num_tokens, value_heads]
  const float* decays = nullptr;        // [num_tokens, value_heads]
  const float* decay_rates = nullptr;   // [value_heads], negative
  const float* decay_biases = nullptr;  // [value_heads]
  RmsNorm norm;                         // Of one value head.
  // [entries, EntryFloats()]: each value head's S, in an order that is the back end's own, and then
  // for each part the last inputs, [taps - 1, Width(part)].
  float* states = nullptr;
  float* out = nullptr;           // [num_tokens, Width(kValue)]
  bool has_sigmoid_gate = false;  // In place of SiLU, in the last line above.

  [[gnu::always_inline]] PLIMSOLL_HOST_DEVICE int Dim(int part) const {
    return part == kValue ? value_dim : key_dim;
  }
  [[gnu::always_inline]] PLIMSOLL_HOST_DEVICE int Width(int part) const {
    return part == kValue ? value_heads * value_dim : key_heads * key_dim;
  }
  [[gnu::always_inline]] PLIMSOLL_HOST_DEVICE int HistoryOffset(int part) const {
    return Width(kValue) * key_dim + part * (taps - 1) * Width(kKey);
  }
  [[gnu::always_inline]] PLIMSOLL_HOST_DEVICE int64_t EntryFloats() const {
    return HistoryOffset(kValue) + (taps - 1) * Width(kValue);
  }
};

// outs[i] = matrices[i] norm(x). The norm's gain may be null, for none.
struct ProjectNormedArgs {
  static constexpr char kName[] = "norm, project";
  static constexpr int kMostMatrices = 6;

  const float* x = nullptr;  // [num_tokens, hidden]
  int num_tokens = 0;
  RmsNorm norm;
  int count = 0;
  Matrix matrices[kMostMatrices];
  float* outs[kMostMatrices] = {};  // [num_tokens, matrices[i].rows]
};

enum class GateFunction { kIdentity, kSigmoid, kSilu, kGeluTanh };

// out = scale * x * function(gate), value by value. Strides are in floats, from token to token.
struct GateArgs {
  static constexpr char kName[] = "gate";

  int num_tokens = 0;
  int width = 0;
  const float* x = nullptr;
  int x_stride = 0;
  const float* gate = nullptr;
  int gate_stride = 0;       // May be 0.
  bool is_one_gate = false;  // A token has one gate for all its values.
  GateFunction function = GateFunction::kIdentity;
  float scale = 1;
  float* out = nullptr;  // May be x, or the gate if that has as many values.
  int out_stride = 0;
};

// out = weight x, added to what `out` holds if `accumulate`.
struct ProjectArgs {
  static constexpr char kName[] = "output, down";

  const float* x = nullptr;  // [num_tokens, weight.columns]
  int num_tokens = 0;
  Matrix weight;
  bool accumulate = false;
  float* out = nullptr;  // [num_tokens, weight.rows]
};

// out = activation(gate norm(x)) * (up norm(x))
struct GateUpArgs {
  static constexpr char kName[] = "norm, gate, up";

  const float* x = nullptr;  // [num_tokens, hidden]
  int num_tokens = 0;
  RmsNorm norm;
  Matrix gate, up;
  Activation activation = Activation::kSilu;
  float* out = nullptr;  // [num_tokens, gate.rows]
};

// A mixture of experts. With n = norm(x[t]) and p = softmax(router n) in full precision, the
// `active` experts of highest p are chosen, the lowest index first among equals, and their p are
// scaled to add up to 1 if `renormalises`. Then, over those e:
//   out[t] = (accumulate ? out[t] : 0) + sum of p[e] * down[e] (activation(gate[e] n) * (up[e] n))
// The sum leaves out the experts that are not `held`. Experts that no token chose are not read.
// Non-finite input gives non-finite output, not a fault.
struct ExpertsArgs {
  static constexpr char kName[] = "experts";

  const float* x = nullptr;  // [num_tokens, hidden]
  int num_tokens = 0;
  RmsNorm norm;
  const float* router = nullptr;  // [experts, hidden]
  int experts = 0;
  int active = 0;
  bool renormalises = true;
  MatrixStack gate, up, down;  // They start with the first expert that is held.
  bool accumulate = false;
  float* out = nullptr;           // [num_tokens, hidden]; may be x
  Range held = {0, kMaxExperts};  // Not empty.
  Activation activation = Activation::kSilu;
  Clamping clamping;
  // The router may see its own multiple of the normalised input, and add a bias to its scores.
  const float* router_gain = nullptr;  // [hidden], in place of norm.gain
  float router_scale = 1;
  const float* router_bias = nullptr;    // [experts]
  const float* expert_scales = nullptr;  // [experts], which multiply p at the very end
  RoutingRule routing;                   // It may put something else in the place of the softmax.
  const float* choice_bias = nullptr;    // [experts], for that rule; may be null

  // The operation can be done in two halves. Both arrays are [num_tokens, active].
  // If set, it only routes, and writes the choices here, with their final weights. It then needs
  // no more of the stacks than the gate's columns, and `held` must be all experts.
  ExpertChoice* routed_to = nullptr;
  // If set, it does not route, and applies these. Each expert is below `experts`, or -1 for none.
  const ExpertChoice* given = nullptr;
};

// out += norm(x), or x itself if the gain is null.
struct AddNormedArgs {
  static constexpr char kName[] = "norm, add";

  const float* x = nullptr;  // [num_tokens, hidden]
  int num_tokens = 0;
  int hidden = 0;
  RmsNorm norm;
  float* out = nullptr;  // [num_tokens, hidden]
};

// out = x, or out += x, value by value. Each side is F32 or BF16, and only F32 is added to.
// Narrowing rounds to nearest, ties to even. Strides are in values, from row to row.
struct ConvertArgs {
  static constexpr char kName[] = "convert";

  int rows = 0;
  int width = 0;
  const void* x = nullptr;
  TensorType x_type = TensorType::kF32;
  int x_stride = 0;
  void* out = nullptr;
  TensorType out_type = TensorType::kF32;
  int out_stride = 0;
  bool accumulate = false;

  static ConvertArgs Narrow(int rows, int width, const float* x, uint16_t* out) {
    return {rows, width, x, TensorType::kF32, width, out, TensorType::kBF16, width};
  }
  static ConvertArgs Widen(int rows, int width, const uint16_t* x, float* out, bool adds = false) {
    return {rows, width, x, TensorType::kBF16, width, out, TensorType::kF32, width, adds};
  }
};

// out[r] = head norm(x[rows[r]])
struct LogitsArgs {
  static constexpr char kName[] = "norm, head";

  const float* x = nullptr;       // [any, hidden]
  const int32_t* rows = nullptr;  // [num_rows]
  int num_rows = 0;
  RmsNorm norm;
  Matrix head;
  float* out = nullptr;  // [num_rows, head.rows], rows `out_stride` floats apart; 4-byte aligned
  int out_stride = 0;
  float soft_cap = 0;  // If set, each logit x becomes soft_cap * tanh(x / soft_cap).
};

// Samples a token for each row, in this order:
//  1. Log-probabilities, if asked for, are those of the logits as given.
//  2. A token in the history (prompt or output) has its logit divided by repetition_penalty if
//     positive and multiplied if not. One that was produced n > 0 times loses
//     presence_penalty + n * frequency_penalty. Then biases are added, and the tokens that the
//     row's mask does not allow are left out. A mask allows at least one.
//  3. Logits are divided by the temperature. top_k, then top_p over what is left, then min_p each
//     set a lowest logit; tokens that tie with it stay.
//  4. The token with the largest logit + Gumbel noise wins. The noise is a function of (seed,
//     position, token) alone, so a sample does not depend on the batch, the split or the back end.
//  5. The token's count in the history rises by one, saturating.
struct SampleArgs {
  static constexpr char kName[] = "sample";

  const float* logits = nullptr;  // [num_rows, vocab]
  int num_rows = 0;
  int vocab = 0;
  const SampleSettings* settings = nullptr;  // [num_rows]
  const LogitBias* biases = nullptr;
  uint16_t* history = nullptr;      // [slots, vocab]; no two rows of a call share one
  SampleResult* results = nullptr;  // [num_rows]
  const uint32_t* masks = nullptr;  // [any, MaskWords(vocab)]
};

// In kernels/row_operations.h.
struct ProjectHeadsArgs;
struct FinishHeadsArgs;
struct AttendRowsArgs;
struct ChooseKeysArgs;
// In kernels/stream_operations.h.
struct StreamsArgs;
struct NgramArgs;

using Operation =
    std::variant<const EmbedArgs*, const QkvArgs*, const AttendArgs*, const DeltaNetArgs*,
                 const ProjectNormedArgs*, const GateArgs*, const ProjectArgs*, const GateUpArgs*,
                 const ExpertsArgs*, const AddNormedArgs*, const LogitsArgs*, const SampleArgs*,
                 const ConvertArgs*, const ProjectHeadsArgs*, const FinishHeadsArgs*,
                 const AttendRowsArgs*, const ChooseKeysArgs*, const StreamsArgs*,
                 const NgramArgs*>;

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_OPERATIONS_H_
