// What the kernels for a few tokens share. Every block rounds the tokens to int8 for itself, then
// each of its warps walks over pairs of rows.
#ifndef PLIMSOLL_KERNELS_CUDA_MATMUL_MATVEC_CUH_
#define PLIMSOLL_KERNELS_CUDA_MATMUL_MATVEC_CUH_

#include <algorithm>
#include <span>

#include "kernels/cuda/common/upcoming.cuh"
#include "kernels/cuda/matmul/row_products.cuh"

namespace plimsoll::cuda {

// On each multiprocessor: few enough for 128 registers a thread, half of them for loads in flight.
inline constexpr int kMatvecWarps = 16;

// For sm_61 ptxas gives one block only half of the registers, so there the warps make two.
constexpr int BlocksPerMultiprocessor(int architecture) { return architecture == 61 ? 2 : 1; }
constexpr int MatvecThreads(int architecture) {
  return kMatvecWarps * kWarpLanes / BlocksPerMultiprocessor(architecture);
}

#define PLIMSOLL_MATVEC_KERNEL                          \
  PLIMSOLL_KERNEL(MatvecThreads(PLIMSOLL_ARCHITECTURE), \
                  BlocksPerMultiprocessor(PLIMSOLL_ARCHITECTURE))

// As many as run at once.
inline int MatvecBlocks(const DeviceLimits& limits) {
  return limits.multiprocessors * BlocksPerMultiprocessor(limits.architecture);
}

inline bool NeedsInt8(std::span<const Matrix> matrices) {
  return std::any_of(matrices.begin(), matrices.end(),
                     [](const Matrix& matrix) { return TakesInt8Inputs(matrix.type); });
}

// How much of their first rows `warps` may fetch ahead, and still find in the cache.
inline float PrefetchShare(const DeviceLimits& limits, TensorType type, int columns, int warps) {
  const auto first_bytes = static_cast<float>(RowBytes(type, columns) * 2 * warps);
  return std::min(1.0f, static_cast<float>(limits.l2_bytes) / 4 / first_bytes);
}

struct TokenFacts {
  int rows[kMaxMatvecTokens];
  float squares[kMaxMatvecTokens][kMatvecWarps];
};

// Keeps the memory busy while the kernel before this one ends and the tokens are rounded.
PLIMSOLL_DEVICE void PrefetchRows(const PackedMatrix& matrix, int64_t shift_bytes, int2 rows,
                                  float share) {
  const int row = Lane() < 16 ? rows.x : rows.y;
#pragma unroll
  for (int plane = 0; plane < kPlanes; ++plane) {
    const std::byte* start =
        matrix.planes[plane] + shift_bytes + int64_t{row} * matrix.row_bytes[plane];
    const int bytes = static_cast<int>(static_cast<float>(matrix.row_bytes[plane]) * share);
#pragma unroll 1
    for (int offset = Lane() % 16 * kPrefetchBytes; offset < bytes; offset += 16 * kPrefetchBytes) {
      PrefetchToL2(start + offset);
    }
  }
}

// For a warp that has no more rows. The last warps of the blocks have the fewest, and go first.
PLIMSOLL_DEVICE void PrefetchWhenDone(const Upcoming& upcoming, int64_t shift_bytes, int blocks) {
  const int threads = static_cast<int>(blockDim.x);
  const int warp = (threads / kWarpLanes - 1 - Warp()) * blocks + static_cast<int>(blockIdx.x);
  PrefetchUpcoming(upcoming, shift_bytes, warp * kWarpLanes + Lane(), threads * blocks);
}

// Fills shared memory, which needs a barrier next. Where the step's tokens run out, the last one is
// repeated.
template <int kTokens>
PLIMSOLL_DEVICE void StageTokens(const Input& input, int copy, int first_token, bool needs_int8,
                                 TokenFacts& facts, const Int8Tokens& int8_tokens) {
  int rows[kTokens];
#pragma unroll
  for (int i = 0; i < kTokens; ++i) {
    rows[i] = copy * input.tokens + InputRow(input, min(first_token + i, input.tokens - 1));
  }
  float squares[kTokens] = {};
  const int threads = static_cast<int>(blockDim.x);
  for (int first = 8 * kWarpLanes * Warp(); first < input.columns; first += 8 * threads) {
    const int column = first + 8 * Lane();
    float values[kTokens][8] = {}, gain[8] = {};
    if (column < input.columns) {
#pragma unroll
      for (int i = 0; i < kTokens; ++i) ReadInput(input, rows[i], column, values[i]);
      ReadGain(input, column, gain);
    }
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      squares[i] += ApplyGain(gain, values[i]);
      if (needs_int8) int8_tokens.Write(i, column, values[i]);
    }
  }
#pragma unroll
  for (int i = 0; i < kTokens; ++i) {
    const float warp_squares = WarpReduce(squares[i], Plus{});
    if (Lane() == 0) facts.squares[i][Warp()] = warp_squares;
    if (Thread() == 0) facts.rows[i] = rows[i];
  }
}

// Lane t, for t below kTokens, gets token t's.
template <int kTokens>
PLIMSOLL_DEVICE float StagedNormFactor(const Input& input, const TokenFacts& facts) {
  const int warps = static_cast<int>(blockDim.x) / kWarpLanes;
  float squares = 0;
  for (int warp = 0; warp < warps; ++warp) squares += facts.squares[Lane() % kTokens][warp];
  return NormFactor(input, squares);
}

// Lane t, for t below kTokens, gets token t's products with both rows.
template <int kTokens, typename Columns>
PLIMSOLL_DEVICE float2 MultiplyRows(const Input& input, const PackedMatrix& matrix, int2 rows,
                                    const Columns& columns, const TokenFacts& facts,
                                    const Int8Tokens& int8_tokens, float norm_factor) {
  float sums[kTokens][2] = {};
  ForQuantizedType(matrix.type, [&](auto tag) {
    DotQuantizedRows<typename decltype(tag)::Block>(matrix, rows, columns, int8_tokens, sums);
  });
  ForFloatWeights(matrix.type, [&](auto tag) {
    int x_rows[kTokens];
#pragma unroll
    for (int token = 0; token < kTokens; ++token) x_rows[token] = facts.rows[token];
    DotFloatRows<typename decltype(tag)::Block>(matrix, rows, columns, input, x_rows, sums);
  });
  float2 mine{0, 0};
#pragma unroll
  for (int token = 0; token < kTokens; ++token) {
    const float2 total{WarpReduce(sums[token][0], Plus{}), WarpReduce(sums[token][1], Plus{})};
    if (Lane() == token) mine = {total.x * norm_factor, total.y * norm_factor};
  }
  if (matrix.bias == nullptr) return mine;
  return {mine.x + matrix.bias[rows.x], mine.y + matrix.bias[rows.y]};
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_MATMUL_MATVEC_CUH_
