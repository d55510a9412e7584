// The plan is the allocation: the planner adds up this layout, and the worker makes one allocation
// of its size and carves it at these offsets.
#ifndef PLIMSOLL_SHARD_LAYOUT_H_
#define PLIMSOLL_SHARD_LAYOUT_H_

#include <cstdint>
#include <optional>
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

// Part of a vector, held as floats. For a router, all of its rows.
struct VectorSlice {
  const Tensor* tensor = nullptr;  // Points into the ModelSpec.
  Range values;
  Region region;
};

// Part of a matrix, held in the back end's packing.
struct MatrixSlice {
  const Tensor* tensor = nullptr;  // Points into the ModelSpec.
  Range rows;
  Range columns;
  Region region;  // Of tensor->stack equal parts, each a multiple of kDeviceAlignment if several.
  Region column_order;  // int32 [columns], if the tensor is reordered.
  // Where ranks add up their products (output and down), only rank 0 has the bias.
  std::optional<VectorSlice> bias;
};

struct LayerLayout {
  Range heads;
  Range kv_heads;
  VectorSlice attention_norm;
  MatrixSlice query, key, value;
  // Its columns are those of `heads`, widened to whole blocks, or all if it is reordered. The
  // inputs that belong to other ranks' heads are zero.
  MatrixSlice output;
  VectorSlice ffn_norm;
  MatrixSlice gate, up, down;
  std::optional<VectorSlice> router;
  std::optional<VectorSlice> query_norm, key_norm, post_attention_norm, post_ffn_norm;
  Region kv_pages;  // [limits.kv_pages or window_pages, KvPageBytes(...)]
};

struct ShardLayout {
  // Weights.
  std::optional<MatrixSlice> embedding;  // First stage.
  std::vector<LayerLayout> layers;
  std::optional<VectorSlice> final_norm;  // Last stage.
  std::optional<MatrixSlice> head;        // Last stage; the embedding's region if that serves.
  std::vector<Region> rope_frequencies;   // float [dims / 2] for each of the model's ropes

  // Counted as KV, with the layers' pages, because it grows with the context.
  Region page_table;         // int32 [slots, pages_per_slot]
  Region window_page_table;  // The same, in a model with windowed layers.

  // Scratch. T is step_tokens, R is sampled_rows, and a width is the largest among the layers.
  // A step's inputs lie next to each other, in this order, so that one copy brings them in.
  Region tokens, positions, slots;  // int32 [T]
  Region runs;                      // Run [min(T, slots)]
  Region sampled_rows;              // int32 [R]
  Region sample_settings;           // SampleSettings [R]; sampling rank

  Region logit_biases;    // LogitBias [R, kMaxLogitBiases]; sampling rank
  Region sample_results;  // SampleResult [R]; every rank of the last stage
  Region history;         // uint16 [slots, vocab]; sampling rank
  Region logits;        // float [R, vocab] on the sampling rank, [R, its rows] on the stage's rest
  Region residual;      // float [T, hidden]
  Region branch;        // float [T, hidden]; in a model with post-norms, for what they normalise
  Region queries;       // float [T, query rows]
  Region keys, values;  // float [T, key rows]
  Region attended;      // float [T, output columns]
  Region gated;         // float [T, gate rows]
  Region peer_sums;     // float [width, T, hidden]; CPU stages wider than 1, for the all-reduce
  Region workspace;     // WorkspaceBytes(kind, workspace_shape)
  WorkspaceShape workspace_shape;

  int64_t weight_bytes = 0;
  int64_t kv_bytes = 0;
  int64_t scratch_bytes = 0;

  int64_t total_bytes() const { return weight_bytes + kv_bytes + scratch_bytes; }
  bool head_is_embedding() const {
    return head && embedding && head->region.offset == embedding->region.offset;
  }
};

// The result points into `model`.
ShardLayout LayOutShard(const ModelSpec& model, const Shard& shard, const Limits& limits);

// Whether LayOutShard and the kernels can take this shard: every range lies inside the model and is
// cut where its tensors allow. A worker asks this of what it is sent.
absl::Status ValidateShard(const ModelSpec& model, const Shard& shard, const Limits& limits);

// Whether this model's heads can be cached in this type.
absl::Status CheckKvType(const ModelSpec& model, TensorType type);

// The KV heads that these query heads read.
Range KvHeadsOf(const LayerSpec& layer, Range heads);

// The columns of the output projection that hold these heads, widened to whole blocks.
Range OutputColumnsOf(const LayerSpec& layer, Range heads);

// Feed-forward columns are cut on multiples of this.
int FfnCutColumns(const LayerSpec& layer);

}  // namespace plimsoll

#endif  // PLIMSOLL_SHARD_LAYOUT_H_
