// A strip of a RowCache lies as a strip of keys does. The type is chosen as a kernel runs, so that
// one kernel serves them all.

#ifndef PLIMSOLL_KERNELS_CUDA_ROWS_ROW_CACHE_CUH_
#define PLIMSOLL_KERNELS_CUDA_ROWS_ROW_CACHE_CUH_

#include "kernels/cuda/common/kv_cache.cuh"
#include "kernels/kv_block.h"
#include "kernels/row_operations.h"

namespace plimsoll::cuda {

template <typename Visitor>
PLIMSOLL_DEVICE void ForRowStrip(const RowCache& cache, int page, int head, Visitor visit) {
  ForType<BlockF16, BlockBF16, BlockQ8_0, BlockQ4_0>(cache.type, [&](auto tag) {
    using Block = typename decltype(tag)::Block;
    visit(KvStrip<Block>({cache.StripOf(page, head), cache.type, 1, cache.width}, 0, kKeys, 0),
          tag);
  });
}

PLIMSOLL_DEVICE void ReadRow(const RowCache& cache, int page, int head, int position, int column,
                             float (&values)[8]) {
  ForRowStrip(cache, page, head, [&](const auto& strip, auto /*tag*/) {
    strip.Read(position, column).Unpack(values);
  });
}

// A warp normalises a head in shared memory, unless the gain is null, and turns it if `turns`.
PLIMSOLL_DEVICE void FinishSharedHead(const RmsNorm& norm, const Turning& rope, bool turns,
                                      int position, int dim, float* head) {
  __syncwarp();
  if (norm.gain != nullptr) {
    float squares = 0;
    for (int i = Lane(); i < dim; i += kWarpLanes) squares += head[i] * head[i];
    const float size = sqrtf(WarpReduce(squares, Plus{}) / static_cast<float>(dim) + norm.epsilon);
    for (int i = Lane(); i < dim; i += kWarpLanes) head[i] = head[i] / size * norm.gain[i];
  }
  __syncwarp();
  const int pairs = turns ? rope.dims / 2 : 0;
  const bool adjacent = rope.pairs == RopePairs::kAdjacent;
  for (int i = Lane(); i < pairs; i += kWarpLanes) {
    float sine, cosine;
    sincosf(static_cast<float>(position) * rope.frequencies[i], &sine, &cosine);
    float &a = head[adjacent ? 2 * i : i], &b = head[adjacent ? 2 * i + 1 : i + pairs];
    const float first = a * rope.magnitude, second = b * rope.magnitude;
    a = first * cosine - second * sine;
    b = first * sine + second * cosine;
  }
  __syncwarp();
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_ROWS_ROW_CACHE_CUH_
