// How tokens lie in memory once they are rounded for the int8 product.
//
// As in the first tier, each group of 32 values has a scale of its own. A span is two groups of one
// token. It takes five pieces of 16 bytes: four of quants, and then its SpanFacts. A step is two
// spans. Pieces lie as [step][token / 4][piece][token % 4][span], so a warp whose lanes take a span
// each reads whole cache lines. Columns past the last are zeros, up to the end of their step.
#ifndef PLIMSOLL_KERNELS_CUDA_MATMUL_INT8_INPUT_CUH_
#define PLIMSOLL_KERNELS_CUDA_MATMUL_INT8_INPUT_CUH_

#include "base/arithmetic.h"
#include "kernels/cuda/common/kernel.cuh"
#include "kernels/cuda/footprint.h"

namespace plimsoll::cuda {

inline constexpr int kSpanColumns = 64;
inline constexpr int kStepSpans = kInt8StepColumns / kSpanColumns;
inline constexpr int kSpanQuantPieces = kSpanColumns / 16;
inline constexpr int kSpanPieces = kSpanQuantPieces + 1;
inline constexpr int kPieceStride = 4 * kStepSpans;  // From one of a span's pieces to the next.
static_assert(Int8InputBytes(4, kInt8StepColumns) == kSpanPieces * kPieceStride * sizeof(uint4));

struct alignas(16) SpanFacts {
  float scales[2];
  uint16_t sums[4];  // F16: of each 16 values, before they were rounded.
};

// From a span's pieces to the same ones of the next step.
PLIMSOLL_DEVICE int StepStride(int tokens) {
  return CeilDiv(tokens, 4) * kSpanPieces * kPieceStride;
}

// The number of a span's first piece.
PLIMSOLL_DEVICE int64_t FirstPiece(int tokens, int token, int step, int span) {
  return int64_t{step} * StepStride(tokens) +
         (token / 4 * kSpanPieces * kPieceStride + token % 4 * kStepSpans + span);
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_MATMUL_INT8_INPUT_CUH_
