// Experts for a batch. A block multiplies some rows of one expert by one tile of the tokens that
// chose it. The grid has room for any routing, and a block whose tile is empty ends at once.
#include "base/arithmetic.h"
#include "kernels/cuda/common/activations.cuh"
#include "kernels/cuda/footprint.h"
#include "kernels/cuda/matmul/matmul.cuh"

namespace plimsoll::cuda {
namespace {

constexpr int kMmaTiles = 8;  // Of eight tokens each.

// Both kernels' grid: (tiles, rows / kBlockRows, stacks). The tiles of one expert start together,
// and share its weights through the cache.
struct GroupedParameters {
  static constexpr char kName[] = "experts_matmul";
  const void* x;
  const float* token_scales;
  int choices_per_row;
  Routing routing;
  PackedMatrix matrices[2];
  int64_t strides_bytes[2];
  float* outs[2];
};

PLIMSOLL_DEVICE int InputRowAt(const GroupedParameters& p, const ExpertTile& tile, int place) {
  return p.routing.order[tile.first + place] / p.choices_per_row;
}

// The sums of the lane's rows for one place.
PLIMSOLL_DEVICE void WritePlace(const GroupedParameters& p, const ExpertTile& tile, int place,
                                const float (&values)[kRowsPerLane]) {
  if (place >= tile.size) return;
  const int choice = p.routing.order[tile.first + place], rows = p.matrices[0].rows;
  const int first_row = FirstRowOfLane(static_cast<int>(blockIdx.y));
  float* out = p.outs[blockIdx.z] + int64_t{choice} * rows;
  WriteLaneRows(values, p.token_scales[choice / p.choices_per_row], first_row, rows, out);
  const float* bias = p.matrices[blockIdx.z].bias;
  if (bias == nullptr) return;
#pragma unroll 1
  for (int row = first_row; row < min(rows, first_row + 8 * kRowsPerLane); row += 8) {
    out[row] += bias[tile.expert * rows + row];
  }
}

PLIMSOLL_KERNEL(kMatmulThreads, 2)
void GroupedMmaKernel(const GroupedParameters p) {
  AwaitPriorKernel();
  const ExpertTile tile = p.routing.tiles[blockIdx.x];
  if (tile.size == 0) return;
  const PackedMatrix& matrix = p.matrices[blockIdx.z];
  const WeightShare share{tile.expert * p.strides_bytes[blockIdx.z],
                          FirstRowOfLane(static_cast<int>(blockIdx.y)), 0,
                          CeilDiv(matrix.columns, kStepColumns)};
  BlockTokens<kMmaTiles> tokens{static_cast<const uint16_t*>(p.x), matrix.columns, tile.size, {}};
#pragma unroll
  for (int i = 0; i < kMmaTiles; ++i) {
    const int place = 8 * i + Thread() / 16;
    tokens.rows[i] = place < tile.size ? InputRowAt(p, tile, place) : -1;
  }

  float sums[2][kMmaTiles][4] = {};
  const auto multiply = [&](auto tag) {
    MultiplyShare<typename decltype(tag)::Block>(matrix, share, tokens, sums);
  };
  ForQuantizedType(matrix.type, multiply);
  ForType<BlockBF16, BlockF16, BlockFP8>(matrix.type, multiply);
  VisitSums(sums, [&](int place, const float(&values)[kRowsPerLane]) {
    WritePlace(p, tile, place, values);
  });
}

// The same in F32, for any weights on any card. Four lanes share their rows' columns, eight at a
// time, and the tokens come through the L1 cache. For sm_61 a third block would cost spills.
PLIMSOLL_KERNEL(kMatmulThreads, PLIMSOLL_ARCHITECTURE == 61 ? 2 : 3)
void GroupedFloatKernel(const GroupedParameters p) {
  AwaitPriorKernel();
  const ExpertTile tile = p.routing.tiles[blockIdx.x];
  if (tile.size == 0) return;
  const PackedMatrix& matrix = p.matrices[blockIdx.z];
  int rows[kRowsPerLane], x_rows[kMinExpertTile];
#pragma unroll
  for (int i = 0; i < kRowsPerLane; ++i) {
    rows[i] = min(FirstRowOfLane(static_cast<int>(blockIdx.y)) + 8 * i, matrix.rows - 1);
  }
#pragma unroll
  for (int place = 0; place < kMinExpertTile; ++place)
    x_rows[place] = InputRowAt(p, tile, min(place, tile.size - 1));

  float sums[kMinExpertTile][kRowsPerLane] = {};
#pragma unroll 1
  for (int column = Lane() % 4 * 8; column < matrix.columns; column += kGroupValues) {
    float weights[kRowsPerLane][8] = {};
    ReadWeights(matrix, rows, column, tile.expert * p.strides_bytes[blockIdx.z], weights);
#pragma unroll
    for (int place = 0; place < kMinExpertTile; ++place) {
      if (place % 4 == 0 && place >= tile.size) break;
      const float* x =
          static_cast<const float*>(p.x) + int64_t{x_rows[place]} * matrix.columns + column;
      const auto low = LoadCached<float4>(x), high = LoadCached<float4>(x + 4);
      const float values[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
      for (int i = 0; i < kRowsPerLane * 8; ++i)
        sums[place][i / 8] += weights[i / 8][i % 8] * values[i % 8];
    }
  }
#pragma unroll
  for (int place = 0; place < kMinExpertTile; ++place) {
    if (place >= tile.size) break;
#pragma unroll
    for (int i = 0; i < kRowsPerLane; ++i) sums[place][i] = WarpReduce<4>(sums[place][i], Plus{});
    if (Lane() % 4 == 0) WritePlace(p, tile, place, sums[place]);
  }
}

constexpr int kMixThreads = 256;

struct MixParameters {
  static constexpr char kName[] = "mix_experts";
  const float* results;
  const Choice* choices;
  int active;
  Output out;
};

// Grid: (tokens, hidden / kMixThreads).
PLIMSOLL_KERNEL(kMixThreads, 1)
void MixKernel(const MixParameters p) {
  AwaitPriorKernel();
  const int token = static_cast<int>(blockIdx.x), hidden = p.out.stride;
  const int row = static_cast<int>(blockIdx.y) * kMixThreads + Thread();
  if (row >= hidden) return;
  float sum = 0;
#pragma unroll 4
  for (int choice = token * p.active; choice < (token + 1) * p.active; ++choice) {
    const Choice chosen = p.choices[choice];
    if (chosen.expert >= 0) sum += chosen.weight * p.results[int64_t{choice} * hidden + row];
  }
  WriteOutput(p.out, token, row, sum);
}

}  // namespace

int ExpertTileSize(TensorType type) {
  return type == TensorType::kF16 ? 8 * kMmaTiles : kMinExpertTile;
}

void LaunchGroupedProduct(Stream& stream, const ExpertsArgs& args, const GroupedProduct& product,
                          const Routing& routing) {
  GroupedParameters p{product.x, product.token_scales, product.choices_per_row, routing};
  const int stacks = static_cast<int>(product.stacks.size());
  for (int i = 0; i < stacks; ++i) {
    p.matrices[i] = ViewPlanes(product.stacks[i].first);
    p.strides_bytes[i] = product.stacks[i].stride_bytes;
    p.outs[i] = product.outs[i];
  }
  const int64_t tiles = MostExpertTiles(int64_t{args.num_tokens} * args.active, args.experts,
                                        ExpertTileSize(product.type));
  const Grid blocks{static_cast<int>(tiles), CeilDiv(p.matrices[0].rows, kBlockRows), stacks};
  if (product.type == TensorType::kF16) {
    Launch<GroupedMmaKernel>(stream, {blocks, kMatmulThreads, 2 * sizeof(Stage<kMmaTiles>)}, p);
  } else {
    Launch<GroupedFloatKernel>(stream, {blocks, kMatmulThreads}, p);
  }
}

void LaunchMixExperts(Stream& stream, const ExpertsArgs& args, const float* results,
                      const Routing& routing) {
  const int hidden = args.down.first.rows;
  Launch<MixKernel>(
      stream, {{args.num_tokens, CeilDiv(hidden, kMixThreads)}, kMixThreads},
      MixParameters{results, routing.choices, args.active, {args.out, hidden, args.accumulate}});
}

}  // namespace plimsoll::cuda
