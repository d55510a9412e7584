// The terms that LayOutShard adds up, each from the code that carves it. The search prices a split
// from these without building its layout.
#ifndef PLIMSOLL_SHARD_LAYOUT_PARTS_H_
#define PLIMSOLL_SHARD_LAYOUT_PARTS_H_

#include <cstdint>

#include "model/spec.h"
#include "shard/shard.h"

namespace plimsoll {

// Where a rank stands in the pipeline and in its stage.
struct Role {
  DeviceKind kind = DeviceKind::kCpu;
  bool first_stage = false;
  bool last_stage = false;
  bool leads = false;  // Rank 0.
  int width = 1;
};

Role RoleOf(const ModelSpec& model, DeviceKind kind, Range layers, int rank, int width);

// The size that the model's windowed layers share; 0 if it has none.
int WindowOf(const ModelSpec& model);

// The widest activations among a shard's layers, in values for one token.
struct ActivationWidths {
  int heads = 0;
  int head_dim = 0;
  int query = 0;
  int key = 0;
  int attended = 0;
  int branch = 0;

  struct FeedForward {
    int dense = 0;
    int expert = 0;  // Of one.
    int experts = 0;
    int active_experts = 0;

    void Cover(const LayerSpec& layer, int columns);
    bool operator==(const FeedForward&) const = default;
  } ffn;

  void CoverHeads(const LayerSpec& layer, Range slice);
  bool operator==(const ActivationWidths&) const = default;
};

// A layer's attention weights and norms, without its KV pages.
int64_t AttentionBytes(const LayerSpec& layer, Range heads, DeviceKind kind, bool leads);
int64_t FeedForwardBytes(const LayerSpec& layer, Range ffn, DeviceKind kind, bool leads);
int64_t LayerKvBytes(const LayerSpec& layer, Range heads, const Limits& limits);

// The weights outside the layers: embedding, output head, final norm and RoPE's frequencies.
int64_t OuterWeightBytes(const ModelSpec& model, const Role& role, int vocab_rows);
int64_t PageTableBytes(const Limits& limits);  // Of both tables, if there are two.
int64_t ScratchBytes(const ModelSpec& model, const Role& role, const ActivationWidths& widths,
                     int vocab_rows, const Limits& limits);

}  // namespace plimsoll

#endif  // PLIMSOLL_SHARD_LAYOUT_PARTS_H_
