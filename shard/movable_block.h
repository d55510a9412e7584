// The weights of a layer that a GPU's shard may keep in host RAM.
#ifndef PLIMSOLL_SHARD_MOVABLE_BLOCK_H_
#define PLIMSOLL_SHARD_MOVABLE_BLOCK_H_

#include <array>
#include <vector>

#include "model/spec.h"
#include "shard/shard.h"

namespace plimsoll {

// In a mixture that is the routed experts, and in a dense model the feed-forward. It moves in equal
// *parts*, each a small feed-forward of its own: the rank's columns of one expert, or a run of the
// dense block's columns.
struct MovableBlock {
  enum Matrix { kGate, kUp, kDown, kMatrices };
  // For a prompt the parts cross to the card in about this many batches. A card has buffers for
  // three, so more would save memory and cost launches.
  static constexpr int kBatches = 16;

  int parts = 0;  // 0 if the layer has nothing that can move.
  int part_columns = 0;
  int index = 0;  // Among the layer's blocks.
  const BlockSpec* block = nullptr;
  BlockSlice slice;
  const ExpertsSpec* mixture = nullptr;  // Null for a dense block.
  std::array<const Projection*, kMatrices> projections = {};
  // The rank's. A dense block's parts are its first columns, and may leave some over.
  Range experts = {0, 1};
  Range columns;

  int batch_parts() const { return CeilDiv(parts, kBatches); }
  // Of one part.
  int RowsOf(int matrix) const;
  int ColumnsOf(int matrix) const;
  bool HasBias(int matrix) const;

  // The matrices and biases of a run of parts. For a dense block they are one matrix each.
  WeightList WeightsOfParts(Range run) const;
  // All of the block's weights but those of its first parts.
  WeightList WeightsWithout(int first_parts) const;
};

// For each of the shard's layers. They point into `model`.
std::vector<MovableBlock> MovableBlocksOf(const ModelSpec& model, const Shard& shard);

}  // namespace plimsoll

#endif  // PLIMSOLL_SHARD_MOVABLE_BLOCK_H_
