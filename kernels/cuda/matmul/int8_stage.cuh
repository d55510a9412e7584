// One step of an int8 product in shared memory, and how it gets there. Each weight is unpacked
// once, by one thread, to a signed byte. So the arithmetic (int8_steps.cuh) knows no tensor type.
#ifndef PLIMSOLL_KERNELS_CUDA_MATMUL_INT8_STAGE_CUH_
#define PLIMSOLL_KERNELS_CUDA_MATMUL_INT8_STAGE_CUH_

#include "kernels/cuda/matmul/int8_input.cuh"
#include "kernels/cuda/matmul/int8_tiling.h"
#include "kernels/cuda/matmul/wide_bytes.cuh"

namespace plimsoll::cuda {

inline constexpr int kInt8Threads = 8 * kWarpLanes;
// A tile's rows are two sides: the same rows of a gate and an up matrix, or else the two halves of
// a range of one matrix. Each thread has a part in both.
inline constexpr int kSideRows = kInt8TileRows / 2;
inline constexpr int kTileChunks = kInt8TileTokens / kInt8ChunkTokens;
inline constexpr int kStepPieces = kInt8StepColumns / 16;

// Integer sums start from this float's bits. While a sum is under 2^22, its bits are then those of
// the float kSumBias + sum, and no instruction is spent on converting it.
inline constexpr float kSumBias = 0x1.8p23f;

// A step's quants, and then a piece with an F16 for each 16 columns: a row's offsets, or a token's
// sums. That odd length also spreads the eight lines of an ldmatrix over all banks.
inline constexpr int kLinePieces = kStepPieces + 1;
// The four spare rows put a step's two spans on different banks.
inline constexpr int kScaleRows = kInt8TileRows + 4;

struct Int8Stage {
  uint4 rows[kInt8TileRows][kLinePieces];
  uint4 tokens[kInt8TileTokens][kLinePieces];
  // For each of a span's two groups: its halves' scales, or its one scale and that times -kSumBias.
  float4 row_scales[kStepSpans][kScaleRows];
  // For each group: of places 2t, 2t + 1, 2t + 8 and 2t + 9 of a chunk, which are those of lane 4g
  // + t.
  float4 token_scales[2 * kStepSpans][kTileChunks][4];
  // kSumBias. If the compiler knew that, it would spend four instructions on each mma to copy it.
  float4 sum_starts;
};

// Where a thread reads or writes, in whichever stage. It costs one addition a step.
template <typename T>
class Spot {
 public:
  // `index` counts in T from `address`, which is in `stage`.
  PLIMSOLL_DEVICE Spot(const Int8Stage& stage, const void* address, int index = 0)
      : offset_(Opaque(static_cast<int>(
            reinterpret_cast<const std::byte*>(static_cast<const T*>(address) + index) -
            reinterpret_cast<const std::byte*>(&stage)))) {}

  // `pieces` further on.
  PLIMSOLL_DEVICE T* In(Int8Stage& stage, int pieces = 0) const {
    return reinterpret_cast<T*>(reinterpret_cast<std::byte*>(&stage) + offset_ + 16 * pieces);
  }

 private:
  int offset_;
};

// Thread 4r + q stages group q of each step, for row r of each side.
struct StagedRows {
  int rows[2];  // Of the matrix. Those past its end repeat the last, and are dropped.
  int64_t shifts_bytes[2];
};

// A thread's weights, between their loads and the stage.
template <typename Block>
class WeightsInFlight {
 public:
  PLIMSOLL_DEVICE WeightsInFlight(const PackedMatrix& matrix, const StagedRows& staged,
                                  const Int8Stage& stage)
      : matrices_{matrix, matrix},
        first_groups_{FirstGroup(matrix, staged.rows[0]), FirstGroup(matrix, staged.rows[1])},
        last_group_(matrix.columns / kGroupValues - 1),
        quants_(stage, stage.rows[Thread() / 4], Lane() % 4 * 2),
        offsets_(stage, &stage.rows[Thread() / 4][kStepPieces], Lane() % 4),
        scales_(stage, &stage.row_scales[Lane() % 4 / 2][Thread() / 4], Lane() % 2) {
#pragma unroll
    for (int i = 0; i < 2 * kPlanes; ++i) {
      std::byte*& plane = matrices_[i % 2].planes[i / 2];
      plane = Opaque(plane + staged.shifts_bytes[i % 2]);
    }
  }

  // Groups past the last column repeat the last, and meet zeros.
  PLIMSOLL_DEVICE void Read(int step) {
    group_ = min(step * (kInt8StepColumns / kGroupValues) + Lane() % 4, last_group_);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      groups_[side] = Group<Block>::Read(matrices_[side], first_groups_[side] + group_);
    }
  }

  PLIMSOLL_DEVICE void Write(Int8Stage& stage) const {
    using Wide = WideBytes<Block>;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int rows = side * kSideRows;
      const typename Group<Block>::Opened opened = groups_[side].Open(matrices_[side]);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Store(quants_.In(stage, rows * kLinePieces + half),
              uint4{Wide::Bytes(opened, 4 * half), Wide::Bytes(opened, 4 * half + 1),
                    Wide::Bytes(opened, 4 * half + 2), Wide::Bytes(opened, 4 * half + 3)});
      }
      const auto [scale, offset] = Wide::Scales(opened.Scales(group_));
      Store(scales_.In(stage, rows),
            float2{scale[0], Wide::kHasHalves ? scale[1] : scale[0] * -kSumBias});
      if constexpr (Wide::kHasOffset) {
        Store(offsets_.In(stage, rows * kLinePieces), PackPair<BlockF16>(offset[0], offset[1]));
      }
    }
  }

 private:
  PackedMatrix matrices_[2];
  uint32_t first_groups_[2];
  int last_group_;
  Spot<uint4> quants_;
  Spot<uint32_t> offsets_;
  Spot<float2> scales_;
  int group_ = 0;
  Group<Block> groups_[2] = {};
};

// Thread 2p + s stages span s of each step, for place p. So a warp stages one chunk.
struct StagedTokens {
  const uint4* first_piece;  // Of the thread's span, in the block's first step.
  int step_stride;
  int places;  // The rest of the last chunk repeats the last of them, and is dropped.
};

class TokensInFlight {
 public:
  PLIMSOLL_DEVICE TokensInFlight(const StagedTokens& staged, const Int8Stage& stage)
      : next_(staged.first_piece),
        step_stride_(staged.step_stride),
        has_chunk_(Warp() * kInt8ChunkTokens < staged.places),
        quants_(stage, stage.tokens[Thread() / 2], Lane() % 2 * kSpanQuantPieces),
        sums_(stage, &stage.tokens[Thread() / 2][kStepPieces], Lane() % 2),
        scale_(stage, &stage.token_scales[Lane() % 2 * 2][Warp()][Lane() % 16 / 4],
               Lane() / 16 * 2 + Lane() / 2 % 2) {}

  PLIMSOLL_DEVICE void ReadNext() {
    if (has_chunk_) {
#pragma unroll
      for (int i = 0; i < kSpanPieces; ++i)
        pieces_[i] = LoadFromL2<uint4>(next_ + i * kPieceStride);
    }
    next_ += step_stride_;
  }

  template <bool kWithSums>
  PLIMSOLL_DEVICE void Write(Int8Stage& stage) const {
    if (!has_chunk_) return;
#pragma unroll
    for (int i = 0; i < kSpanQuantPieces; ++i) Store(quants_.In(stage, i), pieces_[i]);
    const uint4& facts = pieces_[kSpanQuantPieces];  // A SpanFacts.
    Store(scale_.In(stage), facts.x);
    Store(scale_.In(stage, 4 * kTileChunks), facts.y);
    if constexpr (kWithSums) Store(sums_.In(stage), uint2{facts.z, facts.w});
  }

 private:
  const uint4* next_;
  int step_stride_;
  bool has_chunk_;
  Spot<uint4> quants_;
  Spot<uint2> sums_;
  Spot<uint32_t> scale_;
  uint4 pieces_[kSpanPieces] = {};
};

// With few tokens a step is over sooner than a load from memory, so weights are fetched into the L2
// cache some steps ahead. Lane 4r + q fetches plane q of its two rows.
class WeightsAhead {
 public:
  static constexpr int kSteps = 3;

  // It fetches nothing from `end_step` on.
  PLIMSOLL_DEVICE WeightsAhead(const PackedMatrix& matrix, const StagedRows& staged, int end_step) {
    const int plane = Lane() % kPlanes, row_bytes = matrix.row_bytes[plane];
    step_bytes_ = row_bytes * kInt8StepColumns / matrix.columns;
    end_step_ = step_bytes_ > 0 ? end_step : 0;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      rows_[side] = Opaque(matrix.planes[plane] + staged.shifts_bytes[side] +
                           int64_t{staged.rows[side]} * row_bytes);
    }
  }

  PLIMSOLL_DEVICE void Fetch(int step) const {
    if (step >= end_step_) return;
#pragma unroll
    for (const std::byte* row : rows_)
      PrefetchToL2(row + static_cast<uint32_t>(step * step_bytes_));
  }

 private:
  const std::byte* rows_[2];
  int step_bytes_;
  int end_step_;
};

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_MATMUL_INT8_STAGE_CUH_
