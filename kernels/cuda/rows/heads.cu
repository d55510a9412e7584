// What comes before and after attention over rows.

#include "kernels/cuda/common/weights.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/rows/row_cache.cuh"

namespace plimsoll::cuda {
namespace {

constexpr int kHeadProductThreads = 128;
constexpr int kHeadProductTokens = 16;

struct HeadProductParameters {
  static constexpr char kName[] = "project_heads";
  PackedMatrix matrix;
  HeadsView x, out;
  int tokens;
  int head_rows;
  int lanes;  // That share a pair of rows: a power of two.
};

// Grid: (rows of a head, heads, tokens / kHeadProductTokens).
PLIMSOLL_KERNEL(kHeadProductThreads, 1)
void HeadProductKernel(const HeadProductParameters p) {
  AwaitPriorKernel();
  const int head = static_cast<int>(blockIdx.y);
  const int first_token = static_cast<int>(blockIdx.z) * kHeadProductTokens;
  const int tokens = min(kHeadProductTokens, p.tokens - first_token);
  const int row = (static_cast<int>(blockIdx.x) * kHeadProductThreads + Thread()) / p.lanes * 2;
  const int lane = Thread() % p.lanes;
  const int first_row = head * p.head_rows + min(row, p.head_rows - 2);
  const int rows[2] = {first_row, first_row + 1};

  float sums[kHeadProductTokens][2] = {};
  for (int column = 8 * lane; column < p.matrix.columns; column += 8 * p.lanes) {
    float weights[2][8];
    ReadWeights(p.matrix, rows, column, 0, weights);
#pragma unroll
    for (int token = 0; token < kHeadProductTokens; ++token) {
      if (token >= tokens) continue;
      float x[8];
      ReadFloats(p.x.At(first_token + token, head) + column, x);
#pragma unroll
      for (int i = 0; i < 16; ++i) sums[token][i % 2] += weights[i % 2][i / 2] * x[i / 2];
    }
  }
#pragma unroll
  for (int token = 0; token < kHeadProductTokens; ++token) {
    if (token >= tokens) continue;
    float2 pair{sums[token][0], sums[token][1]};
#pragma unroll 1
    for (int mask = p.lanes / 2; mask > 0; mask /= 2) {
      pair.x += ShuffleXor(pair.x, mask);
      pair.y += ShuffleXor(pair.y, mask);
    }
    if (lane == 0 && row < p.head_rows) Store(p.out.At(first_token + token, head) + row, pair);
  }
}

struct FinishHeadsParameters {
  static constexpr char kName[] = "finish_heads";
  FinishHeadsArgs args;
};

// Grid: (tokens, the heads of all parts). One warp.
PLIMSOLL_KERNEL(kWarpLanes, 1)
void FinishHeadsKernel(const FinishHeadsParameters p) {
  AwaitPriorKernel();
  const int token = static_cast<int>(blockIdx.x);
  int head = static_cast<int>(blockIdx.y);
  FinishHeadsArgs::Part part = p.args.parts[0];
#pragma unroll
  for (int i = 1; i < FinishHeadsArgs::kMostParts; ++i) {
    if (head < part.heads) break;
    head -= part.heads;
    part = p.args.parts[i];
  }
  float* values = SharedMemory<float>();
  for (int i = Lane(); i < part.dim; i += kWarpLanes) values[i] = part.x.At(token, head)[i];
  const int position = p.args.batch.positions[token];
  FinishSharedHead(part.norm, p.args.rope, part.turns, position, part.dim, values);

  if (part.out.data != nullptr) {
    for (int i = Lane(); i < part.dim; i += kWarpLanes) part.out.At(token, head)[i] = values[i];
    return;
  }
  const int page = PageOf(p.args.batch, p.args.batch.slots[token], position);
  if (page == kNoPage) return;
  ForRowStrip(part.cache, page, head, [&](const auto& strip, auto tag) {
    using Block = typename decltype(tag)::Block;
    for (int i = Lane() * Block::kValues; i < part.dim; i += kWarpLanes * Block::kValues) {
      strip.Write(position, part.first_column + i, KvBlockFrom<Block>(values + i));
    }
  });
}

}  // namespace

void LaunchProjectHeads(Stream& stream, const ProjectHeadsArgs& args) {
  // A few tokens need many threads to keep the memory busy. Many have less to add up with few.
  const int lanes = args.num_tokens <= kHeadProductTokens ? 8 : 2;
  const int head_rows = args.weight.rows / args.heads;
  const Grid blocks{CeilDiv(head_rows / 2 * lanes, kHeadProductThreads), args.heads,
                    CeilDiv(args.num_tokens, kHeadProductTokens)};
  Launch<HeadProductKernel>(stream, {blocks, kHeadProductThreads},
                            HeadProductParameters{ViewPlanes(args.weight), args.x, args.out,
                                                  args.num_tokens, head_rows, lanes});
}

void LaunchFinishHeads(Stream& stream, const FinishHeadsArgs& args) {
  int heads = 0;
  for (int i = 0; i < args.count; ++i) heads += args.parts[i].heads;
  Launch<FinishHeadsKernel>(
      stream, {{args.batch.num_tokens, heads}, kWarpLanes, sizeof(float) * kMaxHeadDim},
      FinishHeadsParameters{args});
}

}  // namespace plimsoll::cuda
