// The inner loop of the int8 product. Warp 4c + q multiplies rows 16q to 16q + 15 of both sides by
// chunks c, c + 2, c + 4 and c + 6 of the tokens, so the warps are equally busy at any count.
//
// A value is scale * byte + offset. An integer mma sums over the 16 or 32 columns that share a
// scale, and one multiply-add applies that scale. One more for each group applies the token's. The
// offsets of a whole step meet the tokens' sums in one F16 mma.
#ifndef PLIMSOLL_KERNELS_CUDA_MATMUL_INT8_STEPS_CUH_
#define PLIMSOLL_KERNELS_CUDA_MATMUL_INT8_STEPS_CUH_

#include "kernels/cuda/matmul/int8_stage.cuh"

namespace plimsoll::cuda {

inline constexpr int kWarpChunks = kTileChunks / 2;

PLIMSOLL_DEVICE int ChunkOfWarp(int i) { return 2 * i + Warp() / 4; }
// How many of the warp's chunks hold some of the first `places`.
PLIMSOLL_DEVICE int ChunksOfWarp(int places) {
  return SameInWarp((CeilDiv(places, kInt8ChunkTokens) + 1 - ChunkOfWarp(0)) / 2);
}
PLIMSOLL_DEVICE int FirstRowOfWarp() { return Warp() % 4 * 16; }

// Of one chunk, as [eight places][side][result of an mma]. For lane 4g + t, result i is that of
// place 2t + i % 2 among the eight and of row g + i / 2 * 8 among the warp's.
using ChunkSums = float[2][2][4];

// Where a lane reads a stage: for the first side, span and chunk of its warp.
struct LaneSpots {
  PLIMSOLL_DEVICE explicit LaneSpots(const Int8Stage& stage)
      : row_quants(stage, stage.rows[FirstRowOfWarp() + Lane() % 16], Lane() / 16),
        row_offsets(stage, stage.rows[Lane() / 16 * kSideRows + FirstRowOfWarp() + Lane() % 16],
                    kStepPieces),
        row_scales(stage, stage.row_scales[0], FirstRowOfWarp() + Lane() / 4),
        token_quants(stage, stage.tokens[ChunkOfWarp(0) * kInt8ChunkTokens + Lane() % 8],
                     Lane() / 8),
        token_sums(stage,
                   &stage.tokens[ChunkOfWarp(0) * kInt8ChunkTokens + Lane() / 4][kStepPieces],
                   Lane() % 4),
        token_scales(stage, stage.token_scales[0][ChunkOfWarp(0)], Lane() % 4) {}

  // In pieces, to eight tokens of the warp's chunk i.
  PLIMSOLL_DEVICE static int ToTokens(int i, int eight) {
    return (2 * i * kInt8ChunkTokens + 8 * eight) * kLinePieces;
  }

  Spot<uint4> row_quants, row_offsets;
  Spot<float4> row_scales;
  Spot<uint4> token_quants;
  Spot<uint32_t> token_sums;
  Spot<float4> token_scales;
};

// A warp's weights for one span.
template <bool kHasHalves>
class SpanRows {
 public:
  PLIMSOLL_DEVICE SpanRows(Int8Stage& stage, const LaneSpots& spots, int span) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
#pragma unroll
      for (int group = 0; group < 2; ++group) {
        const int pieces = side * kSideRows * kLinePieces + span * kSpanQuantPieces + 2 * group;
        LoadMatrices<false>(quants_[side][group], spots.row_quants.In(stage, pieces));
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const auto [x, y, z, w] =
            Load<float4>(spots.row_scales.In(stage, span * kScaleRows + side * kSideRows + 8 * i));
        scales_[side][0][i] = ScalesOf(x, y);
        scales_[side][1][i] = ScalesOf(z, w);
      }
    }
  }

  // One side's products, over one group, with the quants of eight tokens, which still lack their
  // scales.
  PLIMSOLL_DEVICE void Multiply(int side, int group, const uint32_t (&tokens)[4],
                                const uint4& starts, float (&out)[4]) const {
    const uint32_t(&a)[4] = quants_[side][group];
    const RowScales(&scales)[2] = scales_[side][group];
#pragma unroll
    for (int half = 0; half < (kHasHalves ? 2 : 1); ++half) {
      int dots[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) dots[i] = static_cast<int>(WordOf(starts, i));
      if constexpr (kHasHalves) {
        MmaInt8(dots, a[2 * half], a[2 * half + 1], tokens[2 * group + half]);
      } else {
        MmaInt8(dots, a, tokens[2 * group], tokens[2 * group + 1]);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const RowScales& row = scales[i / 2];
        out[i] =
            fmaf(BitCast<float>(dots[i]), row.of_half[half], half == 0 ? row.minus_biases : out[i]);
      }
    }
  }

 private:
  struct RowScales {
    float of_half[2];
    float minus_biases;  // Cancels the kSumBias in each of the group's sums.
  };

  // From the two that Int8Stage has for a group.
  PLIMSOLL_DEVICE static RowScales ScalesOf(float first, float second) {
    if constexpr (kHasHalves) return {{first, second}, (first + second) * -kSumBias};
    return {{first, first}, second};
  }

  uint32_t quants_[2][2][4];   // [side][group]
  RowScales scales_[2][2][2];  // [side][group][row g or g + 8]
};

// The tokens of a warp's chunk i, for one span.
struct SpanTokens {
  PLIMSOLL_DEVICE SpanTokens(Int8Stage& stage, const LaneSpots& spots, int span, int i) {
#pragma unroll
    for (int eight = 0; eight < 2; ++eight) {
      const int pieces = LaneSpots::ToTokens(i, eight) + span * kSpanQuantPieces;
      LoadMatrices<false>(quants[eight], spots.token_quants.In(stage, pieces));
    }
#pragma unroll
    for (int group = 0; group < 2; ++group) {
      const int pieces = ((2 * span + group) * kTileChunks + 2 * i) * 4;
      const auto [x, y, z, w] = Load<float4>(spots.token_scales.In(stage, pieces));
      scales[group][0] = {x, y};
      scales[group][1] = {z, w};
    }
  }

  uint32_t quants[2][4];  // [eight places][piece]
  float2 scales[2][2];    // [group][eight places]
};

// For the warp's chunk i. `offsets` has two registers for each side.
PLIMSOLL_DEVICE void AddOffsets(Int8Stage& stage, const LaneSpots& spots, int i,
                                const uint32_t (&offsets)[4], ChunkSums& sums) {
#pragma unroll
  for (int eight = 0; eight < 2; ++eight) {
    const auto token_sums =
        Load<uint32_t>(spots.token_sums.In(stage, LaneSpots::ToTokens(i, eight)));
    MmaF16K8(sums[eight][0], offsets[0], offsets[1], token_sums);
    MmaF16K8(sums[eight][1], offsets[2], offsets[3], token_sums);
  }
}

template <bool kHasHalves, bool kHasOffset>
PLIMSOLL_DEVICE void MultiplyStage(Int8Stage& stage, const LaneSpots& spots, int chunks,
                                   ChunkSums (&sums)[kWarpChunks]) {
  if (chunks == 0) return;
  const auto starts = Load<uint4>(&stage.sum_starts);
  uint32_t offsets[4] = {};
  if constexpr (kHasOffset) LoadMatrices<false>(offsets, spots.row_offsets.In(stage));
#pragma unroll
  for (int span = 0; span < kStepSpans; ++span) {
    const SpanRows<kHasHalves> rows(stage, spots, span);
#pragma unroll
    for (int i = 0; i < kWarpChunks; ++i) {
      if (i == chunks) break;
      const SpanTokens tokens(stage, spots, span, i);
      if (kHasOffset && span == 0) AddOffsets(stage, spots, i, offsets, sums[i]);
#pragma unroll
      for (int mma = 0; mma < 8; ++mma) {
        const int group = mma / 4, eight = mma / 2 % 2, side = mma % 2;
        float products[4];
        rows.Multiply(side, group, tokens.quants[eight], starts, products);
        const float2 scales = tokens.scales[group][eight];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          float& sum = sums[i][eight][side][j];
          sum = fmaf(products[j], j % 2 == 0 ? scales.x : scales.y, sum);
        }
      }
    }
  }
}

// All that a block's steps read.
struct Int8Feed {
  StagedRows rows;
  StagedTokens tokens;
  WeightsAhead ahead;
  int first_step, end_step;
  int chunks;         // That the warp multiplies.
  Int8Stage* stages;  // With their sum_starts written.
  bool has_two_stages;
};

// While one step is multiplied, the next one's loads are in flight. A stage is written only after
// a barrier that follows its last read: with two stages that is the barrier of the step between.
template <typename Block>
PLIMSOLL_DEVICE void MultiplySteps(const PackedMatrix& matrix, const Int8Feed& feed,
                                   ChunkSums (&sums)[kWarpChunks]) {
  using Wide = WideBytes<Block>;
  WeightsInFlight<Block> weights(matrix, feed.rows, *feed.stages);
  TokensInFlight tokens(feed.tokens, *feed.stages);
  const LaneSpots spots(*feed.stages);
  weights.Read(feed.first_step);
  tokens.ReadNext();
#pragma unroll 1
  for (int step = feed.first_step; step < feed.end_step; ++step) {
    Int8Stage& stage = feed.stages[step & static_cast<int>(feed.has_two_stages)];
    if (!feed.has_two_stages) __syncthreads();
    weights.Write(stage);
    tokens.Write<Wide::kHasOffset>(stage);
    if (step + 1 < feed.end_step) {
      weights.Read(step + 1);
      tokens.ReadNext();
    }
    feed.ahead.Fetch(step + WeightsAhead::kSteps);
    __syncthreads();
    MultiplyStage<Wide::kHasHalves, Wide::kHasOffset>(stage, spots, feed.chunks, sums);
  }
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_MATMUL_INT8_STEPS_CUH_
