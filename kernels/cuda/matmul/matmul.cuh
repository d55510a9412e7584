// A block's product on tensor cores: weights go from memory straight to registers, are unpacked to
// F16 there, and meet tokens that come through shared memory.
//
// A sum does not care for its order, so the 16 columns of one mma need not be adjacent. Lane 4g + t
// holds 32 of a step's 128 columns, for rows g, g + 8, g + 16 and g + 24 of its warp, and gives
// four of them to each mma. It reads the same columns of token g.
#ifndef PLIMSOLL_KERNELS_CUDA_MATMUL_MATMUL_CUH_
#define PLIMSOLL_KERNELS_CUDA_MATMUL_MATMUL_CUH_

#include "kernels/cuda/common/weights.cuh"

namespace plimsoll::cuda {

inline constexpr int kMatmulThreads = 4 * kWarpLanes;
inline constexpr int kRowsPerLane = 4;
inline constexpr int kWarpRows = 8 * kRowsPerLane;
inline constexpr int kBlockRows = kMatmulThreads / kWarpLanes * kWarpRows;
inline constexpr int kStepGroups = 4;
inline constexpr int kStepColumns = kStepGroups * kGroupValues;

// A lane's other rows follow 8 apart.
PLIMSOLL_DEVICE int FirstRowOfLane(int block) {
  return block * kBlockRows + Warp() * kWarpRows + Lane() / 4;
}

// A lane's 32 weights of one row and step, which it multiplies a quarter at a time. Rows and
// columns past the end repeat the last, and are dropped or meet zeros.
//
// Quantised weights: lane 4g + t holds the step's group t.
template <typename Block, BlockKind = Block::kKind>
class LaneWeights {
 public:
  static constexpr bool kInterleaved = false;

  PLIMSOLL_DEVICE void Start(const PackedMatrix& matrix, int64_t shift_bytes, int row, int step) {
    group_ = Group<Block>::Read(
        matrix, FirstGroup(matrix, min(row, matrix.rows - 1)) + GroupOfLane(matrix, step),
        shift_bytes);
  }

  // Before the first Pairs().
  PLIMSOLL_DEVICE void UnpackScales(const PackedMatrix& matrix, int step) {
    opened_ = group_.Open(matrix);
    const GroupScales exact = opened_.Scales(GroupOfLane(matrix, step));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      scales_[half] = PackPair<BlockF16>(exact.scale[half], exact.scale[half]);
      offsets_[half] = PackPair<BlockF16>(exact.offset[half], exact.offset[half]);
    }
  }

  // Values 4i to 4i + 3 as two pairs of F16. The F16 with bits 0x6400 + n is 1024 + n.
  PLIMSOLL_DEVICE uint2 Pairs(int i) const {
    constexpr uint32_t kBias = Group<Block>::Opened::kHasOffset ? 0 : 0x80808080u;
    constexpr uint32_t kZero = 0x64006400u | (kBias & 0x00ff00ffu);
    const uint32_t bytes = opened_.Bytes(i) ^ kBias, scale = scales_[i / 4],
                   offset = offsets_[i / 4];
    return {RescalePair(__byte_perm(bytes, 0x64646464u, 0x4140), kZero, scale, offset),
            RescalePair(__byte_perm(bytes, 0x64646464u, 0x4342), kZero, scale, offset)};
  }

 private:
  PLIMSOLL_DEVICE static int GroupOfLane(const PackedMatrix& matrix, int step) {
    return min(step * kStepGroups + Lane() % 4, matrix.columns / kGroupValues - 1);
  }

  Group<Block> group_{};
  typename Group<Block>::Opened opened_{};
  uint32_t scales_[2] = {}, offsets_[2] = {};
};

// F16 or BF16 weights: lane 4g + t holds quarter t of each group, so that loads are adjacent.
template <typename Block>
class LaneWeights<Block, BlockKind::kFloat> {
 public:
  static constexpr bool kInterleaved = true;

  PLIMSOLL_DEVICE void Start(const PackedMatrix& matrix, int64_t shift_bytes, int row, int step) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int column = step * kStepColumns + i * kGroupValues + Lane() % 4 * 8;
      quarters_[i] = LoadOnce<uint4>(FloatAt<Block>(matrix, min(row, matrix.rows - 1),
                                                    min(column, matrix.columns - 8), shift_bytes));
    }
  }

  PLIMSOLL_DEVICE void UnpackScales(const PackedMatrix& /*matrix*/, int /*step*/) {}

  PLIMSOLL_DEVICE uint2 Pairs(int i) const {
    return {AsF16(WordOf(quarters_[i / 2], i % 2 * 2)),
            AsF16(WordOf(quarters_[i / 2], i % 2 * 2 + 1))};
  }

 private:
  PLIMSOLL_DEVICE static uint32_t AsF16(uint32_t pair) {
    if constexpr (Block::kType == TensorType::kF16) return pair;
    return PackPair<BlockF16>(BitCast<float>(pair << 16), BitCast<float>(pair & 0xffff0000u));
  }

  uint4 quarters_[4];
};

// FP8 weights go as those do. A step is one of their blocks.
template <>
class LaneWeights<BlockFP8> {
 public:
  static constexpr bool kInterleaved = true;
  static_assert(kStepColumns == BlockFP8::kValues);

  PLIMSOLL_DEVICE void Start(const PackedMatrix& matrix, int64_t shift_bytes, int row, int step) {
    const uint32_t first = FirstGroup(matrix, min(row, matrix.rows - 1)) + step * kStepGroups;
    const std::byte* bytes = FieldAt(matrix, kLowBits, first, kGroupValues, shift_bytes);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      quarters_[i] = LoadOnce<uint2>(bytes + i * kGroupValues + Lane() % 4 * 8);
    factor_ = LoadCached<float>(FieldAt(matrix, kBlockScales, first / kStepGroups, 4, shift_bytes));
  }

  PLIMSOLL_DEVICE void UnpackScales(const PackedMatrix& /*matrix*/, int /*step*/) {
    scale_ = PackPair<BlockF16>(factor_ * kE4m3OverF16, factor_ * kE4m3OverF16);
  }

  PLIMSOLL_DEVICE uint2 Pairs(int i) const {
    const EightWeights<BlockFP8> eight{quarters_[i / 2], factor_};
    return {RescalePair(eight.Pair(i % 2 * 2), 0, scale_, 0),
            RescalePair(eight.Pair(i % 2 * 2 + 1), 0, scale_, 0)};
  }

 private:
  uint2 quarters_[4];
  float factor_;
  uint32_t scale_ = 0;
};

// One step of kTiles * 8 tokens, as [token][a lane's quarter][t]. The fifth quarter is padding,
// which puts two adjacent tokens on different banks.
template <int kTiles>
using Stage = uint4[kTiles * 8][5][4];

template <int kTiles>
struct BlockTokens {
  const uint16_t* values;  // F16 [any, columns]
  int columns;
  int places;        // Those from here on, counted in sixteens, are neither staged nor multiplied.
  int rows[kTiles];  // Of `values`, for place 8 * tile + Thread() / 16; negative for none.
};

// Empty places, and columns past the end, are zeros.
template <bool kInterleaved, int kTiles>
PLIMSOLL_DEVICE void StartStage(const BlockTokens<kTiles>& tokens, int step, Stage<kTiles>& stage) {
  const int piece = Thread() % 16;
  const int column = step * kStepColumns + 8 * piece;
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    if (tile / 2 * 16 >= tokens.places) break;
    auto& quarters = stage[8 * tile + Thread() / 16];
    uint4* place = kInterleaved ? &quarters[piece / 4][piece % 4] : &quarters[piece % 4][piece / 4];
    if (tokens.rows[tile] >= 0 && column < tokens.columns) {
      CopyAsync(place, tokens.values + int64_t{tokens.rows[tile]} * tokens.columns + column);
    } else {
      Store(place, uint4{0, 0, 0, 0});
    }
  }
}

template <typename Block, int kTiles>
PLIMSOLL_DEVICE void MultiplyStep(const LaneWeights<Block> (&weights)[kRowsPerLane],
                                  const Stage<kTiles>& stage, int places,
                                  float (&sums)[2][kTiles][4]) {
#pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter) {
    uint32_t a[2][2][4];  // [word of the quarter][16 rows]
#pragma unroll
    for (int word = 0; word < 2; ++word) {
#pragma unroll
      for (int row = 0; row < kRowsPerLane; ++row) {
        const uint2 pairs = weights[row].Pairs(2 * quarter + word);
        a[word][row / 2][row % 2] = pairs.x;
        a[word][row / 2][row % 2 + 2] = pairs.y;
      }
    }
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      if (tile >= 2 && tile / 2 * 16 >= places) break;
      const auto x = Load<uint4>(&stage[8 * tile + Lane() / 4][quarter][Lane() % 4]);
      Mma<BlockF16>(sums[0][tile], a[0][0], x.x, x.y);
      Mma<BlockF16>(sums[1][tile], a[0][1], x.x, x.y);
      Mma<BlockF16>(sums[0][tile], a[1][0], x.z, x.w);
      Mma<BlockF16>(sums[1][tile], a[1][1], x.z, x.w);
    }
  }
}

// The weights that a lane takes part in.
struct WeightShare {
  int64_t shift_bytes;
  int first_row;
  int first_step, end_step;
};

// While one step is multiplied, the next one's tokens and weights are on their way. Awaits the
// prior kernel before it reads a token. Shared memory holds two stages.
template <typename Block, int kTiles>
PLIMSOLL_DEVICE void MultiplyShare(const PackedMatrix& matrix, const WeightShare& share,
                                   const BlockTokens<kTiles>& tokens, float (&sums)[2][kTiles][4]) {
  constexpr bool kInterleaved = LaneWeights<Block>::kInterleaved;
  auto* stages = SharedMemory<Stage<kTiles>>();
  LaneWeights<Block> next[kRowsPerLane];
  const auto start_weights = [&](int step) {
#pragma unroll
    for (int row = 0; row < kRowsPerLane; ++row) {
      next[row].Start(matrix, share.shift_bytes, share.first_row + 8 * row, step);
    }
  };

  start_weights(share.first_step);
  AwaitPriorKernel();
  StartStage<kInterleaved>(tokens, share.first_step, stages[share.first_step % 2]);
#pragma unroll 1
  for (int step = share.first_step; step < share.end_step; ++step) {
    LaneWeights<Block> weights[kRowsPerLane];
#pragma unroll
    for (int row = 0; row < kRowsPerLane; ++row) weights[row] = next[row];
    AwaitCopies();
    __syncthreads();
    if (step + 1 < share.end_step) {
      start_weights(step + 1);
      StartStage<kInterleaved>(tokens, step + 1, stages[(step + 1) % 2]);
    }
#pragma unroll
    for (int row = 0; row < kRowsPerLane; ++row) weights[row].UnpackScales(matrix, step);
    MultiplyStep(weights, stages[step % 2], tokens.places, sums);
  }
}

// Calls visit(place, values) for each of the lane's places, with the sums of its rows.
template <int kTiles, typename Visitor>
PLIMSOLL_DEVICE void VisitSums(const float (&sums)[2][kTiles][4], Visitor visit) {
#pragma unroll
  for (int i = 0; i < 2 * kTiles; ++i) {
    const auto &first = sums[0][i / 2], &second = sums[1][i / 2];
    const float values[kRowsPerLane] = {first[i % 2], first[i % 2 + 2], second[i % 2],
                                        second[i % 2 + 2]};
    visit(i / 2 * 8 + Lane() % 4 * 2 + i % 2, values);
  }
}

// Writes those of a lane's rows that exist, times `scale`.
PLIMSOLL_DEVICE void WriteLaneRows(const float (&values)[kRowsPerLane], float scale, int first_row,
                                   int rows, float* out) {
#pragma unroll
  for (int i = 0; i < kRowsPerLane; ++i) {
    if (first_row + 8 * i < rows) out[first_row + 8 * i] = values[i] * scale;
  }
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_MATMUL_MATMUL_CUH_
