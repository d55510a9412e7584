// Sixteen heads of one token, on tensor cores. Rows come into shared memory sixteen at a time, as
// F16, and serve as keys and as values. The warps share the dimensions of both: each adds up all
// their partial scores, and so has the same weights for its part of the values.

#ifndef PLIMSOLL_KERNELS_CUDA_ROWS_ROW_TILE_CUH_
#define PLIMSOLL_KERNELS_CUDA_ROWS_ROW_TILE_CUH_

#include "kernels/cuda/rows/row_work.cuh"

namespace plimsoll::cuda {

inline constexpr int kRowTileHeads = 16;
inline constexpr int kRowTileWarps = 4;

struct alignas(16) RowTileShared {
  uint16_t rows[2][kRowStepKeys][kMaxRowWidth + 8];  // The 8 spread the rows over the banks.
  float4 scores[kRowTileWarps][2][kWarpLanes];
};

// NaN stays NaN.
PLIMSOLL_DEVICE uint32_t SaturatedPair(float low, float high) {
  constexpr float kLargest = 65504;
  return PackPair<BlockF16>(fabsf(low) > kLargest ? copysignf(kLargest, low) : low,
                            fabsf(high) > kLargest ? copysignf(kLargest, high) : high);
}

// Eight threads fetch each row. Those from `end` on are zeros, since a stale NaN would survive a
// weight of zero.
PLIMSOLL_DEVICE void FetchRows(const AttendRowsArgs& args, const KeyList& keys, int slot, int head,
                               int first, int end,
                               uint16_t (&rows)[kRowStepKeys][kMaxRowWidth + 8]) {
  const int key = Thread() / 8;
  const bool exists = first + key < end;
  const int position = exists ? keys[first + key] : 0;
  const int page = exists ? PageOf(args.batch, slot, position) : 0;
  const RowCache& cache = args.cache;
  for (int column = Thread() % 8 * 8; column < cache.width; column += 64) {
    if (exists && cache.type == TensorType::kF16) {
      CopyAsync(&rows[key][column],
                cache.StripOf(page, head) + position % kPageTokens * cache.row_bytes + 2 * column);
      continue;
    }
    float v[8] = {};
    if (exists) ReadRow(cache, page, head, position, column, v);
    Store(&rows[key][column], uint4{SaturatedPair(v[0], v[1]), SaturatedPair(v[2], v[3]),
                                    SaturatedPair(v[4], v[5]), SaturatedPair(v[6], v[7])});
  }
}

// One warp's part. Fragments are laid out as Mma says, so a lane works on two heads.
class RowTile {
 public:
  PLIMSOLL_DEVICE RowTile(const AttendRowsArgs& args, int token, Range heads) {
#pragma unroll
    for (int i = 0; i < 4 * kKeySteps; ++i) {
      const int head = heads.begin + Lane() / 4 + i % 2 * 8;
      const int dim = DimOf(i / 4) + i / 2 % 2 * 8 + Lane() % 4 * 2;
      const float2 pair = head < heads.end && dim < args.key_dim
                              ? Load<float2>(args.queries.At(token, head) + dim)
                              : float2{0, 0};
      queries_[i / 4][i % 4] = SaturatedPair(pair.x, pair.y);
    }
  }

  // The whole block takes part. Only the first `count` rows are keys.
  PLIMSOLL_DEVICE void Step(const AttendRowsArgs& args, RowTileShared& shared, int buffer,
                            int count) {
    const auto& rows = shared.rows[buffer];
    float scores[2][4] = {};
#pragma unroll
    for (int step = 0; step < kKeySteps; ++step) {
      if (DimOf(step) >= args.key_dim) continue;
      uint32_t b[4];
      LoadMatrices<false>(b, &rows[Lane() / 16 * 8 + Lane() % 8][DimOf(step) + Lane() / 8 % 2 * 8]);
      Mma<BlockF16>(scores[0], queries_[step], b[0], b[1]);
      Mma<BlockF16>(scores[1], queries_[step], b[2], b[3]);
    }
    Share(shared, scores);
    Weigh(args.scale * kLog2E, count, scores);
    const uint32_t a[4] = {PackPair<BlockF16>(scores[0][0], scores[0][1]),
                           PackPair<BlockF16>(scores[0][2], scores[0][3]),
                           PackPair<BlockF16>(scores[1][0], scores[1][1]),
                           PackPair<BlockF16>(scores[1][2], scores[1][3])};
#pragma unroll
    for (int step = 0; step < kValueSteps; ++step) {
      if (DimOf(step) >= args.value_dim) continue;
      uint32_t b[4];
      LoadMatrices<true>(b, &rows[Lane() % 16][args.first_value + DimOf(step) + Lane() / 16 * 8]);
      Mma<BlockF16>(sums_[2 * step], a, b[0], b[1]);
      Mma<BlockF16>(sums_[2 * step + 1], a, b[2], b[3]);
    }
  }

  PLIMSOLL_DEVICE void Leave(const RowWork& work, int token, Range heads) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float total = WarpReduce<4>(totals_[row], Plus{});
      const int head = heads.begin + Lane() / 4 + 8 * row;
      if (head >= heads.end) continue;
      const RowWork::Result result =
          work.Leave(token, head, largest_[row], total, Warp() == 0 && Lane() % 4 == 0);
#pragma unroll
      for (int i = 0; i < 2 * kValueSteps; ++i) {
        const int dim = DimOf(i / 2) + i % 2 * 8 + Lane() % 4 * 2;
        if (dim >= work.args.value_dim) continue;
        Store(result.sums + dim,
              float2{sums_[i][2 * row] * result.factor, sums_[i][2 * row + 1] * result.factor});
      }
    }
  }

 private:
  static constexpr int kKeySteps = kMaxRowWidth / 16 / kRowTileWarps;
  static constexpr int kValueSteps = kMaxHeadDim / 16 / kRowTileWarps;

  PLIMSOLL_DEVICE static int DimOf(int step) { return 16 * (step * kRowTileWarps + Warp()); }

  PLIMSOLL_DEVICE static void Share(RowTileShared& shared, float (&scores)[2][4]) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      shared.scores[Warp()][i][Lane()] = {scores[i][0], scores[i][1], scores[i][2], scores[i][3]};
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      scores[i][0] = scores[i][1] = scores[i][2] = scores[i][3] = 0;
#pragma unroll
      for (int warp = 0; warp < kRowTileWarps; ++warp) {
        const float4 part = shared.scores[warp][i][Lane()];
        scores[i][0] += part.x;
        scores[i][1] += part.y;
        scores[i][2] += part.z;
        scores[i][3] += part.w;
      }
    }
  }

  // Turns scores into weights, and rescales what has been summed so far to match.
  PLIMSOLL_DEVICE void Weigh(float scale, int count, float (&scores)[2][4]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float top = largest_[row];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& score = scores[i / 2][2 * row + i % 2];
        score = i / 2 * 8 + Lane() % 4 * 2 + i % 2 < count ? score * scale : -INFINITY;
        top = fmaxf(top, score);
      }
      top = WarpReduce<4>(top, Larger{});
      const float decay = Exp2(largest_[row] - top);
      largest_[row] = top;
      totals_[row] *= decay;
#pragma unroll
      for (int i = 0; i < 4 * kValueSteps; ++i) sums_[i / 2][2 * row + i % 2] *= decay;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& score = scores[i / 2][2 * row + i % 2];
        score = Exp2(score - top);
        totals_[row] += score;
      }
    }
  }

  uint32_t queries_[kKeySteps][4];
  float sums_[2 * kValueSteps][4] = {};
  float largest_[2] = {kNoScore, kNoScore};
  float totals_[2] = {};  // This lane's share.
};

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_ROWS_ROW_TILE_CUH_
