// The CPU side of kernels/footprint.h.
#ifndef PLIMSOLL_KERNELS_CPU_FOOTPRINT_H_
#define PLIMSOLL_KERNELS_CPU_FOOTPRINT_H_

#include <algorithm>
#include <cstdint>

#include "base/arithmetic.h"
#include "kernels/cpu/activations.h"
#include "kernels/shapes.h"
#include "model/operator_options.h"
#include "model/tensor_type.h"

namespace plimsoll::cpu {

// Matrices are packed in panels of this many rows, so that each vector lane works on its own row.
inline constexpr int kPanelRows = 32;
// The most rows that are sampled at the same time.
inline constexpr int kSamplerSlots = 8;

constexpr int64_t PackedMatrixBytes(TensorType type, int rows, int columns) {
  // As large as in the file, but that the 48 bits of an IQ4_XS block's group scales fill two words.
  const int padding = type == TensorType::kIQ4_XS ? 2 * columns / InfoOf(type).block_values : 0;
  // A matrix's scale follows each panel, in a cache line of its own.
  const int scale_bytes = HasMatrixScale(type) ? 64 : 0;
  return CeilDiv(rows, kPanelRows) *
         (kPanelRows * (RowBytes(type, columns) + padding) + scale_bytes);
}

// Two floats a token for each row that is being sampled.
constexpr int64_t SamplerBytes(int rows, int vocab) {
  return int64_t{2} * std::min(rows, kSamplerSlots) * vocab * int64_t{sizeof(float)};
}

// Where the Experts operation keeps what, in bytes from the start of the workspace. A route is one
// token's use of one expert.
struct ExpertsScratch {
  constexpr ExpertsScratch(int tokens, int experts, int active, int width, int hidden) {
    const int routes = tokens * active;
    const auto floats = [](int64_t count) { return RoundUp(count * 4, kDeviceAlignment); };
    rows = RoundUp(ActivationBytes(routes, std::max(width, hidden)), kDeviceAlignment);
    scores = rows + floats(int64_t{routes} * std::max(width, hidden));
    choices = scores + floats(int64_t{tokens} * experts);
    tokens_of_routes = choices + floats(3 * int64_t{routes});
    bytes = tokens_of_routes + floats(routes);
  }

  // The activations come first.
  int64_t rows = 0;              // float [routes, width or hidden]
  int64_t scores = 0;            // float [tokens, experts]
  int64_t choices = 0;           // 12 bytes [tokens, active]
  int64_t tokens_of_routes = 0;  // int32 [routes]
  int64_t bytes = 0;
};

// Attention over rows takes so many heads in a task, and keeps the results of so many tasks.
inline constexpr int kRowTileHeads = 32;
inline constexpr int kRowPartSlots = 128;
// ChooseKeys keeps the best groups of as many tasks.
inline constexpr int64_t kStandingsBytes = int64_t{8} * kRowPartSlots * kMaxChosenGroups;

constexpr int64_t RowPartsBytes(int heads, int row_width) {
  if (row_width == 0) return 0;
  return std::max(kStandingsBytes,
                  int64_t{4} * kRowPartSlots * std::min(heads, kRowTileHeads) * (row_width + 2));
}

// No operation keeps anything for the next, so they all start at the workspace's first byte.
// Attention works on its threads' stacks, and shares out sequences through whatever room there is.
constexpr int64_t WorkspaceBytes(const WorkspaceShape& shape) {
  return std::max(
      {ActivationBytes(std::max(shape.step_tokens, shape.sampled_rows), shape.matrix_columns),
       SamplerBytes(shape.sampled_rows, shape.vocab), RowPartsBytes(shape.heads, shape.row_width),
       ExpertsScratch(shape.step_tokens, shape.experts, shape.active_experts, shape.expert_width,
                      shape.hidden)
           .bytes});
}

}  // namespace plimsoll::cpu

#endif  // PLIMSOLL_KERNELS_CPU_FOOTPRINT_H_
