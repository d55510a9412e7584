// What follows the products of queries, keys and values: a head's norm, RoPE and the cache.
#ifndef PLIMSOLL_KERNELS_CUDA_COMMON_HEADS_CUH_
#define PLIMSOLL_KERNELS_CUDA_COMMON_HEADS_CUH_

#include "kernels/cuda/common/activations.cuh"
#include "kernels/kv_block.h"

namespace plimsoll::cuda {

struct Head {
  int part;  // Above kValuePart if there is no such head.
  int index;
};

// Heads are numbered through the queries, the keys and the values.
PLIMSOLL_DEVICE Head FindHead(const QkvArgs& args, int number) {
  const int past_queries = number - args.query.rows / args.cache.head_dim;
  if (past_queries < 0) return {kQueryPart, number};
  if (args.cache.kv_heads == 0) return {kValuePart + 1, 0};
  return {kKeyPart + past_queries / args.cache.kv_heads, past_queries % args.cache.kv_heads};
}

// The whole warp takes part. read(dims) gives the products of two of the head's dimensions.
// `turned` gets the head's results, which for a key or a value then go to the cache. It may be
// where the products lie.
template <typename Reader>
PLIMSOLL_DEVICE void FinishHead(const QkvArgs& args, int token, Head head, float* turned,
                                Reader read) {
  const KvCache& cache = args.cache;
  const int position = args.batch.positions[token];
  const float* gain = head.part == kQueryPart ? args.query_gain
                      : head.part == kKeyPart ? args.key_gain
                                              : nullptr;
  float norm_factor = 1;
  if (gain != nullptr || (head.part == kValuePart && args.normalises_values)) {
    float squares = 0;
    for (int pair = Lane(); pair < cache.head_dim / 2; pair += kWarpLanes) {
      const float2 values = read(DimsOfPair(args, pair));
      squares += values.x * values.x + values.y * values.y;
    }
    norm_factor = rsqrtf(WarpReduce(squares, Plus{}) / static_cast<float>(cache.head_dim) +
                         args.norm.epsilon);
  }
  for (int pair = Lane(); pair < cache.head_dim / 2; pair += kWarpLanes) {
    const int2 dims = DimsOfPair(args, pair);
    float2 values = read(dims);
    values = {values.x * norm_factor, values.y * norm_factor};
    if (gain != nullptr) values = {values.x * gain[dims.x], values.y * gain[dims.y]};
    const float2 result = ApplyRope(args, head.part, pair, position, values);
    turned[dims.x] = result.x;
    turned[dims.y] = result.y;
  }
  if (head.part == kQueryPart) return;

  __syncwarp();
  const int page = PageOf(args.batch, args.batch.slots[token], position);
  ForType<BlockF16, BlockBF16, BlockQ8_0, BlockQ4_0>(cache.type, [&](auto tag) {
    using Block = typename decltype(tag)::Block;
    const KvStrip<Block> strip(cache, page, SideOf(head.part), head.index);
    for (int dim = Lane() * Block::kValues; dim < cache.head_dim;
         dim += kWarpLanes * Block::kValues) {
      strip.Write(position, dim, KvBlockFrom<Block>(turned + dim));
    }
  });
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_COMMON_HEADS_CUH_
