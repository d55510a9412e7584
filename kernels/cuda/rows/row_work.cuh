// How attention over rows is divided among blocks. Grid: (tokens or runs, heads or tiles, parts).

#ifndef PLIMSOLL_KERNELS_CUDA_ROWS_ROW_WORK_CUH_
#define PLIMSOLL_KERNELS_CUDA_ROWS_ROW_WORK_CUH_

#include "kernels/cuda/rows/row_cache.cuh"

namespace plimsoll::cuda {

inline constexpr int kRowStepKeys = 16;
inline constexpr int kLeastRowPartKeys = 64;

// A step with a prompt has too many tokens to cut them all into parts. The last of each run is cut
// all the same, in a launch of its own, since that may be the lone token of a long sequence.
enum class RowTokens { kAll, kAllButLastOfRuns, kLastOfRuns };

struct RowWork {
  AttendRowsArgs args;
  RowTokens tokens;
  int parts;
  // If there are several: [blocks in x, heads, parts, value_dim + 4]. After the sums of weighted
  // values come the largest score, in powers of two, and the sum of the weights.
  float* partials;

  // This block's; negative if it has nothing to do.
  PLIMSOLL_DEVICE int Token() const {
    const Batch& batch = args.batch;
    const int index = static_cast<int>(blockIdx.x);
    if (tokens == RowTokens::kLastOfRuns) {
      const Run run = batch.runs[index];
      return run.num_tokens > 0 ? run.first_token + run.num_tokens - 1 : -1;
    }
    const int slot = batch.slots[index];
    const bool is_last = index + 1 == batch.num_tokens || batch.slots[index + 1] != slot;
    return slot == kPaddingSlot || (is_last && tokens != RowTokens::kAll) ? -1 : index;
  }

  PLIMSOLL_DEVICE int PartKeys(int keys) const {
    return max(kLeastRowPartKeys, RoundUp(CeilDiv(keys, parts), kRowStepKeys));
  }

  // This block's, of a KeyList. It ends before it begins if there are none.
  PLIMSOLL_DEVICE Range Keys(int keys) const {
    const int first = static_cast<int>(blockIdx.z) * PartKeys(keys);
    return {first, min(keys, first + PartKeys(keys))};
  }

  PLIMSOLL_DEVICE float* Partial(int head, int part) const {
    return partials +
           ((int64_t{blockIdx.x} * args.heads + head) * parts + part) * (args.value_dim + 4);
  }

  // Where a head's sums go, and what multiplies them. One thread `leads`.
  struct Result {
    float* sums;
    float factor;
  };
  PLIMSOLL_DEVICE Result Leave(int token, int head, float largest, float total, bool leads) const {
    if (parts == 1) return {args.out.At(token, head), 1 / total};
    float* partial = Partial(head, static_cast<int>(blockIdx.z));
    if (leads) Store(partial + args.value_dim, float2{largest, total});
    return {partial, 1};
  }
};

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_ROWS_ROW_WORK_CUH_
