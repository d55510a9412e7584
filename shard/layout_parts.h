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
  int layer_kernels = 6;  // As in ModelSpec.
};

Role RoleOf(const ModelSpec& model, DeviceKind kind, Range layers, int rank, int width);

int64_t WeightBytes(const WeightList& weights, DeviceKind kind);
// Of one block's part of its pool.
int64_t StateBytes(const StateNeed& need, const Limits& limits);

// The weights outside the layers: embedding, output head, final norm and RoPE's frequencies.
int64_t OuterWeightBytes(const ModelSpec& model, const Role& role, int vocab_rows);
int64_t TableBytes(const Limits& limits);  // Of every pool's table.
int64_t ScratchBytes(const ModelSpec& model, const Role& role, const ScratchNeed& need,
                     int vocab_rows, const Limits& limits);

inline bool HoldsDrafter(const Role& role, const Limits& limits) {
  return limits.has_drafter && role.last_stage && role.leads;
}
// What a rank that holds the model's drafter takes for it. Its scratch must also cover the
// drafter's.
int64_t DrafterBytes(const ModelSpec& model, const Role& role, const Limits& limits);
ScratchNeed DrafterScratch(const DrafterSpec& drafter);

}  // namespace plimsoll

#endif  // PLIMSOLL_SHARD_LAYOUT_PARTS_H_
