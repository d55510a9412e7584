// Sizes and records that the planner, the workers and the kernels agree on.
#ifndef PLIMSOLL_KERNELS_SHAPES_H_
#define PLIMSOLL_KERNELS_SHAPES_H_

#include <cstdint>

#include "base/arithmetic.h"

namespace plimsoll {

enum class DeviceKind { kCpu, kCuda };

inline constexpr int kPageTokens = 16;
inline constexpr int kDeviceAlignment = 256;  // Of every buffer that is carved from the arena.
inline constexpr int kMaxTopLogprobs = 20;
inline constexpr int kMaxLogitBiases = 300;  // For one sampled row.

// The largest sizes that any operation of a shard will be given. The context is not among them.
struct WorkspaceShape {
  int step_tokens = 0;
  int sampled_rows = 0;
  int matrix_rows = 0;  // Of a layer's matrices; the output head has at most `vocab`.
  int matrix_columns = 0;
  int heads = 0;
  int head_dim = 0;
  int vocab = 0;  // The whole vocabulary; 0 on a shard with no output head.
  // The rest are 0 on a shard with no experts.
  int experts = 0;
  int active_experts = 0;
  int expert_width = 0;  // Its rows of one expert's gate.
  int hidden = 0;

  int row_width = 0;  // Of a RowCache; 0 on a shard that has none.
};

// Consecutive tokens of one sequence within a step.
struct Run {
  int32_t first_token;  // Index into the step.
  int32_t num_tokens;
  int32_t first_position;
  int32_t slot;  // The sequence's row in the page table.
};

// One of the experts that a token goes to, and what multiplies that expert's result.
struct ExpertChoice {
  int32_t expert;
  float weight;
};

struct LogitBias {
  int32_t token;
  float bias;
};

// A history entry says how often a sequence has produced a token, and whether its prompt held it.
inline constexpr uint16_t kInPrompt = 0x8000;
inline constexpr uint16_t kCountMask = 0x7fff;

// A mask has a bit for each token, which is set if the token may be sampled. Token t has bit t % 32
// of word t / 32.
PLIMSOLL_HOST_DEVICE constexpr int MaskWords(int vocab) { return CeilDiv(vocab, 32); }
PLIMSOLL_HOST_DEVICE constexpr bool MaskAllows(const uint32_t* mask, int token) {
  return (mask[token / 32] >> (token % 32) & 1) != 0;
}

// How to sample one token. kernels/operations.h gives the order in which the fields apply.
struct SampleSettings {
  uint64_t seed = 0;
  int32_t position = 0;   // Of the token being sampled; with `seed` it keys the generator.
  float temperature = 0;  // 0 takes the largest logit, and the lowest id among equals.
  int32_t top_k = 0;      // 0 keeps all.
  float top_p = 1;
  float min_p = 0;
  int32_t history_row = -1;  // -1: no penalties, and no history is read or written.
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  int32_t first_bias = 0;  // Index into the step's biases. A row names a token at most once.
  int32_t num_biases = 0;
  int32_t top_logprobs = -1;  // -1: none; 0: the sampled token's only; else that many more.
  int32_t mask_row = -1;      // Among the step's masks. -1 allows every token.
};

struct SampleResult {
  int32_t token;  // -1 when a logit was NaN or infinite.
  float logprob;
  int32_t top_tokens[kMaxTopLogprobs];  // Likeliest first; the lowest id first among equals.
  float top_logprobs[kMaxTopLogprobs];
};

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_SHAPES_H_
