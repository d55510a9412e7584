// One warp's dot products of two weight rows with a few tokens: the inner loops of matvec.cuh.
#ifndef PLIMSOLL_KERNELS_CUDA_MATMUL_ROW_PRODUCTS_CUH_
#define PLIMSOLL_KERNELS_CUDA_MATMUL_ROW_PRODUCTS_CUH_

#include "kernels/cuda/common/activations.cuh"
#include "kernels/cuda/common/weights.cuh"

namespace plimsoll::cuda {

// Tokens rounded to int8 in groups of 32, in shared memory. Lanes that take adjacent groups read
// adjacent addresses.
class Int8Tokens {
 public:
  static constexpr int Bytes(int tokens, int columns) {
    return tokens * (columns / kGroupValues) * static_cast<int>(2 * sizeof(uint4) + sizeof(float2));
  }

  PLIMSOLL_DEVICE Int8Tokens(void* shared, int tokens, int columns)
      : bytes_(static_cast<uint4*>(shared)),
        groups_(columns / kGroupValues),
        scales_(reinterpret_cast<float2*>(bytes_ + 2 * tokens * groups_)) {}

  PLIMSOLL_DEVICE int groups() const { return groups_; }
  // 16 of a group's values.
  PLIMSOLL_DEVICE uint4* Half(int token, int group, int half) const {
    return bytes_ + ((2 * token + half) * groups_ + group);
  }
  // The step between values, and the sum of the group as rounded.
  PLIMSOLL_DEVICE float2* Scales(int token, int group) const {
    return scales_ + (token * groups_ + group);
  }

  // Each lane brings eight values, and four lanes make a group. The whole warp takes part; lanes
  // past the last column write nothing.
  PLIMSOLL_DEVICE void Write(int token, int column, const float (&values)[8]) const {
    const float step = WarpReduce<4>(LargestMagnitude(values), Larger{}) / 127;
    const float inverse = step > 1e-30f ? 1 / step : 0;
    uint32_t words[2] = {};
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      // Adding 1.5 * 2^23 rounds, and leaves the integer in the low bits.
      const float biased = fmaf(values[i], inverse, 0x1.8p23f);
      words[i / 4] |= (BitCast<uint32_t>(biased) & 0xff) << (i % 4 * 8);
      sum += biased - 0x1.8p23f;
    }
    sum = WarpReduce<4>(sum, Plus{});
    const int group = column / kGroupValues, quarter = column / 8 % 4;
    if (group >= groups_) return;
    Store(reinterpret_cast<uint2*>(Half(token, group, quarter / 2)) + quarter % 2,
          uint2{words[0], words[1]});
    // A NaN shows only in the sum, and must reach the result.
    if (quarter == 0) Store(Scales(token, group), float2{sum == sum ? step : sum, step * sum});
  }

 private:
  uint4* bytes_;
  int groups_;
  float2* scales_;
};

// Where the weights for a piece of a product's columns lie.
struct ColumnPlace {
  int64_t shift_bytes;
  int piece;
};

// The `Columns` of a plain product: those of the matrix.
struct OwnColumns {
  // Whether Find costs enough for a branch round the loads that are past the last column.
  static constexpr bool kCostly = false;

  PLIMSOLL_DEVICE static int Count(const PackedMatrix& matrix) { return matrix.columns; }
  template <int kPieceColumns>
  PLIMSOLL_DEVICE static ColumnPlace Find(int piece) {
    return {0, piece};
  }
};

// To save registers ptxas moves a load down to its use, and a lane then waits for memory once for
// each load. It moves none past this.
PLIMSOLL_DEVICE void IssueLoads() { __syncwarp(); }

// One group's product with 32 rounded inputs, whose step and sum are `x_scales`.
template <typename Opened>
PLIMSOLL_DEVICE void AddGroup(const Opened& weights, uint32_t index, const uint4 (&x)[2],
                              float2 x_scales, float& sum) {
  constexpr bool kHasHalves = Opened::kHasHalves, kHasOffset = Opened::kHasOffset;
  int dots[2] = {};
#pragma unroll
  for (int word = 0; word < 8; ++word) {
    int& dot = dots[kHasHalves ? word / 4 : 0];
    dot = Dp4a(weights.Bytes(word), WordOf(x[word / 4], word % 4), dot);
  }
  const GroupScales scales = weights.Scales(index);
  float scaled = scales.scale[0] * static_cast<float>(dots[0]);
  if constexpr (kHasHalves) scaled += scales.scale[1] * static_cast<float>(dots[1]);
  if constexpr (kHasHalves && kHasOffset) {
    int second_half = 0;
#pragma unroll
    for (int word = 0; word < 4; ++word)
      second_half = Dp4a(0x01010101u, WordOf(x[1], word), second_half);
    scaled += (scales.offset[1] - scales.offset[0]) * static_cast<float>(second_half);
  }
  sum += scaled * x_scales.x;
  if constexpr (kHasOffset) sum += scales.offset[0] * x_scales.y;
}

// Adds this lane's share of both rows' products to sums[token][row]. Lanes past the last column
// read it again, and add nothing.
template <typename Block, int kTokens, typename Columns>
PLIMSOLL_DEVICE void DotQuantizedRows(const PackedMatrix& matrix, int2 rows, const Columns& columns,
                                      const Int8Tokens& tokens, float (&sums)[kTokens][2]) {
  // Groups of each row, for each lane.
  constexpr int kInFlight = kTokens == 1 ? Group<Block>::kMostInFlight : 2;
  const uint32_t first_groups[2] = {FirstGroup(matrix, rows.x), FirstGroup(matrix, rows.y)};
#pragma unroll 1
  for (int start = 0; start < tokens.groups(); start += kInFlight * kWarpLanes) {
    const int first = start + Lane();
    Group<Block> weights[kInFlight][2] = {};  // Left undefined, skipped ones cost registers.
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (Columns::kCostly && i == 2 && start + i * kWarpLanes >= tokens.groups()) break;
      const int group = min(first + i * kWarpLanes, tokens.groups() - 1);
      const ColumnPlace place = columns.template Find<kGroupValues>(group);
      weights[i][0] = Group<Block>::Read(matrix, first_groups[0] + place.piece, place.shift_bytes);
      weights[i][1] = Group<Block>::Read(matrix, first_groups[1] + place.piece, place.shift_bytes);
    }
    IssueLoads();
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (start + i * kWarpLanes >= tokens.groups()) break;
      const bool inside = first + i * kWarpLanes < tokens.groups();
      const int group = min(first + i * kWarpLanes, tokens.groups() - 1);
      const typename Group<Block>::Opened opened[2] = {weights[i][0].Open(matrix),
                                                       weights[i][1].Open(matrix)};
#pragma unroll
      for (int token = 0; token < kTokens; ++token) {
        const uint4 x[2] = {Load<uint4>(tokens.Half(token, group, 0)),
                            Load<uint4>(tokens.Half(token, group, 1))};
        const float2 x_scales = inside ? Load<float2>(tokens.Scales(token, group)) : float2{0, 0};
#pragma unroll
        for (int row = 0; row < 2; ++row) {
          AddGroup(opened[row], first_groups[row] + group, x, x_scales, sums[token][row]);
        }
      }
    }
  }
}

// The same for float weights, whose tokens stay floats and come through the L1 cache.
template <typename Block, int kTokens, typename Columns>
PLIMSOLL_DEVICE void DotFloatRows(const PackedMatrix& matrix, int2 rows, const Columns& columns,
                                  const Input& input, const int (&x_rows)[kTokens],
                                  float (&sums)[kTokens][2]) {
  constexpr int kInFlight = (kTokens == 1 ? 16 : 8) / EightWeights<Block>::kBytesEach;
  constexpr int kWarpColumns = 8 * kWarpLanes;
  const int count = columns.Count(matrix);
#pragma unroll 1
  for (int start = 0; start < count; start += kInFlight * kWarpColumns) {
    const int first = start + 8 * Lane();
    EightWeights<Block> packed[kInFlight][2];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int column = min(first + i * kWarpColumns, count - 8);
      const auto [shift, own] = columns.template Find<1>(column);
      packed[i][0] = EightWeights<Block>::Read(matrix, rows.x, own, shift);
      packed[i][1] = EightWeights<Block>::Read(matrix, rows.y, own, shift);
    }
    IssueLoads();
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (start + i * kWarpColumns >= count) break;
      const bool inside = first + i * kWarpColumns < count;
      const int column = min(first + i * kWarpColumns, count - 8);
      float gain[8], weights[2][8];
      ReadGain(input, column, gain);
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        packed[i][row].Unpack(weights[row]);
        ApplyGain(gain, weights[row]);
      }
#pragma unroll
      for (int token = 0; token < kTokens; ++token) {
        float x[8];
        ReadInput(input, x_rows[token], column, x);
#pragma unroll
        for (int row = 0; row < 2; ++row) {
          float dot = 0;
#pragma unroll
          for (int j = 0; j < 8; ++j) dot += weights[row][j] * x[j];
          sums[token][row] += inside ? dot : 0;
        }
      }
    }
  }
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_MATMUL_ROW_PRODUCTS_CUH_
