// What one device holds and does under a plan. Plain data.
#ifndef PLIMSOLL_SHARD_SHARD_H_
#define PLIMSOLL_SHARD_SHARD_H_

#include <vector>

#include "base/arithmetic.h"
#include "base/range.h"
#include "kernels/shapes.h"
#include "model/tensor_type.h"

namespace plimsoll {

inline constexpr int kMaxDevices = 1024;
inline constexpr int kMaxContext = 1 << 24;
inline constexpr int kMaxConcurrency = 4096;
inline constexpr int kMaxKvPages = 1 << 26;

// A rank's part of one layer. Neither range is empty.
struct LayerSlice {
  Range heads;  // Query heads. The rank also holds every KV head that they read.
  Range ffn;    // Feed-forward columns, cut on multiples of 32 or the down matrix's block.

  bool operator==(const LayerSlice&) const = default;
};

// Rank 0 of a stage exchanges activations with the neighbouring stages; in the last it samples.
struct Shard {
  DeviceKind kind = DeviceKind::kCpu;
  int rank = 0;
  int width = 1;  // Ranks in the stage.
  Range layers;
  std::vector<LayerSlice> slices;  // [layers.size()]
  // Its rows of the embedding in the first stage and of the output head in the last. A stage's
  // ranges are not empty and cover the vocabulary in rank order. Unused in other stages.
  Range vocab;

  bool operator==(const Shard&) const = default;
};

// The sizes that hold on every device of a plan.
struct Limits {
  int context = 0;   // Tokens in one sequence.
  int kv_pages = 0;  // In the pool that all sequences share.
  TensorType kv_type = TensorType::kF16;
  int step_tokens = 0;   // In one step.
  int sampled_rows = 0;  // In one step; at most step_tokens.
  int slots = 0;         // Sequences that hold pages at once.
  // Windowed layers have a pool and a page table of their own. Both are 0 in a model with none.
  int window = 0;
  int window_pages = 0;  // min(kv_pages, WindowPages(...))

  bool operator==(const Limits&) const = default;
  int pages_per_slot() const { return CeilDiv(context, kPageTokens); }
};

// The pages with which so many sequences each keep their window, wherever it starts in a page,
// while a step adds its tokens.
constexpr int64_t WindowPages(int window, int sequences, int step_tokens) {
  return int64_t{sequences} * (CeilDiv(window, kPageTokens) + 1) +
         CeilDiv(step_tokens, kPageTokens);
}

}  // namespace plimsoll

#endif  // PLIMSOLL_SHARD_SHARD_H_
