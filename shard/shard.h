// What one device holds and does under a plan. Plain data.
#ifndef PLIMSOLL_SHARD_SHARD_H_
#define PLIMSOLL_SHARD_SHARD_H_

#include <algorithm>
#include <array>
#include <vector>

#include "base/arithmetic.h"
#include "base/range.h"
#include "kernels/shapes.h"
#include "model/blocks/description.h"
#include "model/tensor_type.h"

namespace plimsoll {

inline constexpr int kMaxDevices = 1024;
inline constexpr int kMaxContext = 1 << 24;
inline constexpr int kMaxConcurrency = 4096;
inline constexpr int kMaxKvPages = 1 << 26;
inline constexpr int kMaxDrafterTokens = 8;  // That a DrafterSpec guesses for one sequence at once.

// A rank's part of one layer: its items of each block, as in BlockSlice.
using LayerSlice = std::vector<Range>;

// How the parts of a layer's MovableBlock (shard/movable_block.h) lie in the two memory spaces.
struct LayerOffload {
  int host_parts = 0;  // The first so many are in host RAM, and the card has the rest.
  // The card has room for a copy of so many of those too, at first the last ones. Only experts.
  int cached_parts = 0;

  bool operator==(const LayerOffload&) const = default;
  int uncached_parts() const { return host_parts - cached_parts; }
};

// What a GPU's shard leaves to its host. Every rank of a stage has it, or none does.
struct Offload {
  std::vector<LayerOffload> layers;  // [Shard::layers.size()], or empty.
  int threads = 0;                   // Of the CPU, in the GPU's own process.
  // The CPU computes its parts for a step of so many tokens. For more, they stream to the card.
  int most_cpu_tokens = 0;

  bool operator==(const Offload&) const = default;
  bool empty() const { return layers.empty(); }
  bool uses_ram() const {
    return std::ranges::any_of(layers, [](const LayerOffload& one) { return one.host_parts > 0; });
  }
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
  Offload offload;

  bool operator==(const Shard&) const = default;

  // `layer` counts from the model's first.
  BlockSlice SliceOf(int layer, int block) const {
    return {slices[layer - layers.begin][block], width, rank == 0};
  }
};

inline constexpr int kStateKinds = static_cast<int>(StateKind::kCount);

// A value for each kind of state.
template <typename T>
struct PerState {
  std::array<T, kStateKinds> values = {};

  constexpr T& operator[](StateKind kind) { return values[static_cast<int>(kind)]; }
  constexpr const T& operator[](StateKind kind) const { return values[static_cast<int>(kind)]; }
  bool operator==(const PerState&) const = default;
};

// Paged state comes first.
inline constexpr auto kEveryStateKind = [] {
  std::array<StateKind, kStateKinds> kinds;
  for (int i = 0; i < kStateKinds; ++i) kinds[i] = static_cast<StateKind>(i);
  return kinds;
}();

// The pool of one kind of state, which all sequences share. Each block of that kind has an array of
// `entries` on its devices, and a sequence's table says which entries are its own.
struct PoolSpec {
  int entries = 0;  // 0 if the model has no such state. It always has a paged pool.
  int window = 0;   // As in StateNeed.

  bool operator==(const PoolSpec&) const = default;
};

// The sizes that hold on every device of a plan.
struct Limits {
  int context = 0;  // Tokens in one sequence.
  PerState<PoolSpec> pools;
  TensorType kv_type = TensorType::kF16;
  int step_tokens = 0;       // In one step.
  int sampled_rows = 0;      // In one step; at most step_tokens.
  int slots = 0;             // Sequences that hold state at once.
  bool has_drafter = false;  // The rank that samples holds ModelSpec::drafter too, whole.

  bool operator==(const Limits&) const = default;
  int pages_per_slot() const { return CeilDiv(context, kPageTokens); }
  constexpr int& kv_pages() { return pools[StateKind::kPaged].entries; }
  constexpr int kv_pages() const { return pools[StateKind::kPaged].entries; }
};

}  // namespace plimsoll

#endif  // PLIMSOLL_SHARD_SHARD_H_
