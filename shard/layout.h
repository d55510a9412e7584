// The plan is the allocation: the planner adds up this layout, and the worker makes one allocation
// of its size and carves it at these offsets.
#ifndef PLIMSOLL_SHARD_LAYOUT_H_
#define PLIMSOLL_SHARD_LAYOUT_H_

#include <cstdint>

#include <array>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "kernels/shapes.h"
#include "model/spec.h"
#include "shard/shard.h"

namespace plimsoll {

// Bytes of the arena. Offsets are multiples of kDeviceAlignment. A shard that has no use for a
// buffer gives it 0 bytes.
struct Region {
  int64_t offset = 0;
  int64_t bytes = 0;
};

// Part of a tensor, and where the device holds it.
struct WeightSlice : WeightUse {
  // Packed, it has experts.size() equal parts, each a multiple of kDeviceAlignment if it is of a
  // stack. Otherwise it is float [rows, columns].
  Region region;
  Region column_order;  // int32 [columns], if the tensor is reordered.
};

struct BlockLayout {
  BlockSlice slice;
  StateKind state_kind = StateKind::kPaged;
  // Another layer's, if the block reads that one's.
  Region state;  // [its pool's entries, bytes of one]
};

struct OffloadLayout;

struct ShardLayout {
  // All that is read from the model's files, with no tensor twice. The loader and delivery go
  // through this list, so whatever has a place is also filled.
  std::vector<WeightSlice> weights;
  std::vector<Region> rope_frequencies;  // float [dims / 2] for each of the model's ropes

  std::vector<std::vector<BlockLayout>> layers;  // [the shard's layers, their blocks]
  // Counted as KV, with the blocks' state. int32 [slots, PoolRules::table_columns]
  PerState<Region> tables;

  // Scratch. T is step_tokens, R is sampled_rows, and a width is the largest among the layers.
  // A step's inputs lie next to each other, in this order, so that one copy brings them in.
  Region tokens, positions, slots;  // int32 [T]
  Region runs;                      // Run [min(T, slots)]
  Region sampled_rows;              // int32 [R]
  Region sample_settings;           // SampleSettings [R]; sampling rank

  Region logit_biases;    // LogitBias [R, kMaxLogitBiases]; sampling rank
  Region token_masks;     // uint32 [R, MaskWords(vocab)]; sampling rank
  Region sample_results;  // SampleResult [R]; every rank of the last stage
  Region history;         // uint16 [slots, vocab]; sampling rank
  Region logits;    // float [R, vocab] on the sampling rank, [R, its rows] on the stage's rest
  Region residual;  // float [T, hidden]
  // With several streams, `residual` holds only a block's input, mixed from them.
  Region streams;     // float [T, streams, hidden]
  Region injections;  // float [T, streams]: see StreamMixer
  Region ngram_rows;  // float [T, ScratchNeed::ngram_width]
  // float [T, layer_input_width]. In the first stage the second holds the part that is projected.
  std::array<Region, 2> layer_inputs;
  // float [T, hidden]: the first ScratchNeed::hidden_buffers of them, and at least one in a stage
  // of several GPUs.
  std::array<Region, 2> hidden_buffers;
  std::array<Region, ScratchNeed::kBuffers> buffers;  // float [T, ScratchNeed::buffers[i]]
  Region low_rank;   // float [T, the adapter's rank]: between its two products
  Region peer_sums;  // float [width, T, hidden]; CPU stages wider than 1, for the all-reduce

  // In a stage of several GPUs.
  Region narrow_sums;  // BF16 [T, hidden]: what an all-reduce sums
  Region half_runs;    // Run [min(T, slots) + 1]; see StepHalves
  Region half_states;  // int32 [slots, 2]; the same
  // float [R, vocab] on the sampling rank, for each peer's logits as they come. It lies over
  // `buffers`, which the layers no longer need by then.
  Region peer_logits;
  // BF16 [T, stream_width], on rank 0 of a GPU stage that has such a neighbour.
  Region from_previous, to_next;

  Region workspace;  // WorkspaceBytes(kind, workspace_shape)
  WorkspaceShape workspace_shape;

  // Of the drafter's model as one whole shard; null unless this rank holds that. It lies in the
  // same arena, and is counted below. It runs between steps, and so has the same tables and
  // scratch.
  std::shared_ptr<const ShardLayout> drafter;

  // Null unless some weights are in host RAM. The figures below are of the device alone.
  std::shared_ptr<const OffloadLayout> offload;

  int64_t weight_bytes = 0;
  int64_t kv_bytes = 0;
  int64_t scratch_bytes = 0;

  int64_t total_bytes() const { return weight_bytes + kv_bytes + scratch_bytes; }
};

// Calls visit(block, slice) for each block of the shard, in order.
template <typename Visit>
void ForEachBlock(const ModelSpec& model, const Shard& shard, Visit visit) {
  for (int layer = shard.layers.begin; layer < shard.layers.end; ++layer) {
    const std::vector<BlockSpec>& blocks = model.layers[layer].blocks;
    for (int i = 0; i < std::ssize(blocks); ++i) visit(blocks[i], shard.SliceOf(layer, i));
  }
}

// All of a model on one device.
Shard WholeShard(const ModelSpec& model, DeviceKind kind);

// The result points into `model`.
ShardLayout LayOutShard(const ModelSpec& model, const Shard& shard, const Limits& limits);

// Whether LayOutShard and the kernels can take this shard: every range lies inside the model and is
// cut where its tensors allow. A worker asks this of what it is sent.
absl::Status ValidateShard(const ModelSpec& model, const Shard& shard, const Limits& limits);

// Whether this model's heads can be cached in this type.
absl::Status CheckKvType(const ModelSpec& model, TensorType type);

}  // namespace plimsoll

#endif  // PLIMSOLL_SHARD_LAYOUT_H_
