// Attention at its simplest, for a card on which the other kernels give wrong results. A warp takes
// one head of one token and goes through its keys in turn. A lane has eight dimensions in every
// 256.
#include "kernels/cuda/common/kv_cache.cuh"
#include "kernels/cuda/launchers.h"

namespace plimsoll::cuda {
namespace {

struct PlainParameters {
  static constexpr char kName[] = "attend_plain";
  AttendArgs args;
};

// Grid: (tokens, heads).
template <typename Block>
PLIMSOLL_KERNEL(kWarpLanes, 1)
void AttendPlainKernel(const PlainParameters p) {
  AwaitPriorKernel();
  const AttendArgs& args = p.args;
  const int token = static_cast<int>(blockIdx.x);
  if (args.batch.slots[token] == kPaddingSlot) return;
  const int head = static_cast<int>(blockIdx.y), head_dim = args.cache.head_dim;
  const int kv_head = (head + args.group_offset) / args.group_size;
  const float* query = args.queries + (int64_t{token} * args.heads + head) * head_dim;
  constexpr int kStride = 8 * kWarpLanes, kEights = kMaxHeadDim / kStride;

  float sums[kEights][8] = {}, largest = kNoScore, total = 0;
  const int position = args.batch.positions[token];
  for (int key = OldestKey(args, position); key <= position; ++key) {
    const int page = PageOf(args.batch, args.batch.slots[token], key);
    float eight[8], product = 0;
    for (int dim = 8 * Lane(); dim < head_dim; dim += kStride) {
      KvStrip<Block>(args.cache, page, kKeys, kv_head).Read(key, dim).Unpack(eight);
      for (int i = 0; i < 8; ++i) product += query[dim + i] * eight[i];
    }
    const float score = WarpReduce(product, Plus{}) * args.scale * kLog2E;
    const float top = fmaxf(largest, score);
    const float decay = Exp2(largest - top), weight = Exp2(score - top);
#pragma unroll
    for (int part = 0; part < kEights; ++part) {
      const int dim = 8 * Lane() + part * kStride;
      if (dim >= head_dim) break;
      KvStrip<Block>(args.cache, page, kValues, kv_head).Read(key, dim).Unpack(eight);
      for (int i = 0; i < 8; ++i) sums[part][i] = sums[part][i] * decay + eight[i] * weight;
    }
    total = total * decay + weight;
    largest = top;
  }
  total = WithSink(args, head, largest, total);
  float* out = args.out + int64_t{token} * args.out_stride + head * head_dim;
#pragma unroll
  for (int i = 0; i < kEights * 8; ++i) {
    const int dim = 8 * Lane() + i / 8 * kStride + i % 8;
    if (dim < head_dim) out[dim] = sums[i / 8][i % 8] / total;
  }
}

}  // namespace

void LaunchAttendPlain(Stream& stream, const AttendArgs& args) {
  const Grid blocks{args.batch.num_tokens, args.heads};
  VisitKvBlock(args.cache.type, [&](auto tag) {
    Launch<AttendPlainKernel<typename decltype(tag)::Block>>(stream, {blocks, kWarpLanes},
                                                             PlainParameters{args});
  });
}

}  // namespace plimsoll::cuda
