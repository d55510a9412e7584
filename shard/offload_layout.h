// The second memory space of a GPU's shard: its one allocation in host RAM, and the buffers on the
// card through which that is used. It depends on the Shard, and on no limit but a step's tokens.
#ifndef PLIMSOLL_SHARD_OFFLOAD_LAYOUT_H_
#define PLIMSOLL_SHARD_OFFLOAD_LAYOUT_H_

#include <array>
#include <cstdint>
#include <vector>

#include "shard/carver.h"
#include "shard/layout.h"
#include "shard/movable_block.h"

namespace plimsoll {

// Some parts of one block, as stacks in one back end's packing.
struct PartRegions {
  int parts = 0;
  std::array<Region, MovableBlock::kMatrices> matrices;
  std::array<Region, MovableBlock::kMatrices> biases;  // float [parts, rows]
};

PartRegions CarveParts(const MovableBlock& block, int parts, Carver& carver);

// Layers share the buffers, so a shard has the largest of each figure.
struct OffloadNeed {
  int64_t landing_bytes = 0;  // Of a batch, as host RAM has it.
  int64_t staging_bytes = 0;  // The same, in the card's packing.
  int experts = 0;
  int active_experts = 0;
  int part_columns = 0;

  static OffloadNeed Of(const MovableBlock& block);
  void Cover(const OffloadNeed& other);
};

struct OffloadLayout {
  struct Layer {
    MovableBlock block;
    PartRegions regions;  // Of no parts if the card has the whole layer.
    Region norm;          // The gain of the block's norm, if it has one.
  };

  // In host RAM, all of it pinned.
  std::vector<WeightSlice> weights;  // As in ShardLayout, but a tensor may have several.
  std::vector<Layer> layers;         // [the shard's layers]
  // As `exchange` below, for the most tokens that the CPU takes.
  Region inputs;
  Region results;  // float [those tokens, hidden]
  Region gated;    // float [those tokens, a part's columns]
  Region workspace;
  WorkspaceShape workspace_shape;
  int64_t weight_bytes = 0;
  int64_t total_bytes = 0;

  // In the card's arena, as part of its scratch.
  // float [a step's tokens, hidden], and right after those rows ExpertChoice [tokens, active].
  Region exchange;
  std::array<Region, 2> landing;  // Batches arrive in these by turns.
  Region staging;                 // The batch that is being multiplied.
};

// Both leave `out`'s other fields alone.
void CarveCardBuffers(const OffloadNeed& need, int hidden, int step_tokens, Carver& carver,
                      OffloadLayout& out);
void CarveHostBuffers(const OffloadNeed& need, int hidden, int cpu_tokens, Carver& carver,
                      OffloadLayout& out);

// `movable` is MovableBlocksOf the shard, and `card` carves its arena.
OffloadLayout LayOutOffload(const ModelSpec& model, const Shard& shard,
                            const std::vector<MovableBlock>& movable, int step_tokens,
                            Carver& card);

}  // namespace plimsoll

#endif  // PLIMSOLL_SHARD_OFFLOAD_LAYOUT_H_
