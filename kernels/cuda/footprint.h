// The CUDA side of kernels/footprint.h.
#ifndef PLIMSOLL_KERNELS_CUDA_FOOTPRINT_H_
#define PLIMSOLL_KERNELS_CUDA_FOOTPRINT_H_

#include <algorithm>
#include <cstdint>

#include "base/arithmetic.h"
#include "kernels/shapes.h"
#include "model/tensor_type.h"

namespace plimsoll::cuda {

inline constexpr int kMaxMatrices = 3;  // Of one operation.
// How many tokens the first tier multiplies at once.
inline constexpr int kMaxMatvecTokens = 4;
// Weights are unpacked for cuBLAS in slabs of this many rows and columns.
inline constexpr int kSlabSide = 4096;
// Into how many ranges one token's attention may be cut, and for how many thread blocks at once.
inline constexpr int kMaxAttentionSplits = 32;
inline constexpr int kAttentionCounters = 1024;
// The tokens that chose one expert are multiplied in tiles, of at least this many places.
inline constexpr int kMinExpertTile = 16;

// However `choices`, one for each token and active expert, fall among the experts.
constexpr int64_t MostExpertTiles(int64_t choices, int experts, int tile_size) {
  return (choices + (tile_size - 1) * std::min<int64_t>(experts, choices)) / tile_size;
}

// The int8 product takes its columns in steps of this many.
inline constexpr int kInt8StepColumns = 128;

// Of its inputs, as kernels/cuda/matmul/int8_input.cuh lays them out.
constexpr int64_t Int8InputBytes(int64_t tokens, int columns) {
  return RoundUp(tokens, 4) * CeilDiv(columns, kInt8StepColumns) * (kInt8StepColumns + 32);
}

// Packing reorders a matrix's bits, and adds only its scale.
constexpr int64_t PackedMatrixBytes(TensorType type, int rows, int columns) {
  return rows * RowBytes(type, columns) + (HasMatrixScale(type) ? 4 : 0);
}

// Where the parts of the workspace start, in bytes.
struct WorkspaceLayout {
  int64_t counters = 0;      // uint32 [kAttentionCounters], zero between operations
  int64_t token_scales = 0;  // float [tokens or choices]
  int64_t activations = 0;   // [tokens, columns], of the type that the product is computed in
  int64_t products = 0;      // float [tokens, rows], or [choices, an expert's rows]
  // The arrays of Routing (kernels/cuda/launchers.h).
  int64_t expert_scores = 0;
  int64_t expert_choices = 0;
  int64_t expert_order = 0;
  int64_t expert_tiles = 0;
  // The rest: float [choices, expert_width], a slab of weights, partial sums or the sampler's
  // scores. The last three fit their work to the size.
  int64_t scratch = 0;
  int64_t total_bytes = 0;
};

constexpr WorkspaceLayout LayOutWorkspace(const WorkspaceShape& shape) {
  const int64_t tokens = std::max(shape.step_tokens, shape.sampled_rows);
  const int64_t choices = int64_t{shape.step_tokens} * shape.active_experts;
  const int64_t expert_bytes =
      std::max(4 * choices * shape.expert_width, Int8InputBytes(choices, shape.expert_width));
  const int64_t slab_bytes = int64_t{2} * std::clamp(shape.matrix_rows, 16, kSlabSide) *
                             std::min(shape.matrix_columns, kSlabSide);
  const int64_t attention_bytes =
      int64_t{8} * kMaxAttentionSplits * shape.heads * std::max(shape.head_dim, shape.row_width);
  const int64_t sampler_bytes =
      int64_t{4} * RoundUp(shape.vocab, 4) * std::clamp(shape.sampled_rows, 1, 32);

  WorkspaceLayout layout;
  const auto take = [&layout](int64_t bytes) {
    const int64_t offset = layout.total_bytes;
    layout.total_bytes += RoundUp(bytes, kDeviceAlignment);
    return offset;
  };
  layout.counters = take(4 * kAttentionCounters);
  layout.token_scales = take(4 * std::max(tokens, choices));
  // A few tokens are copied for each matrix that has a column order.
  const int64_t copies = kMaxMatrices * std::min<int64_t>(tokens, kMaxMatvecTokens);
  const int columns = std::max(shape.matrix_columns, shape.hidden);
  layout.activations =
      take(std::max(4 * std::max(tokens, copies) * columns, Int8InputBytes(tokens, columns)));
  layout.products =
      take(std::max({4 * tokens * shape.matrix_rows, 4 * choices * shape.hidden, expert_bytes}));
  layout.expert_scores = take(int64_t{4} * shape.step_tokens * shape.experts);
  layout.expert_choices = take(8 * choices);
  layout.expert_order = take(4 * choices);
  layout.expert_tiles = take(12 * MostExpertTiles(choices, shape.experts, kMinExpertTile));
  layout.scratch = take(std::max({expert_bytes, slab_bytes, attention_bytes, sampler_bytes}));
  return layout;
}

constexpr int64_t WorkspaceBytes(const WorkspaceShape& shape) {
  return LayOutWorkspace(shape).total_bytes;
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_FOOTPRINT_H_
