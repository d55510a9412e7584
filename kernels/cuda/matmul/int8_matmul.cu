// The tier for more than a few tokens, on tensor cores in 8 bits. One kernel serves dense matrices
// and experts. It adds up a tile's parts and applies the bias, the gate and the residual itself.
#include <bit>
#include <cstdint>

#include "base/arithmetic.h"
#include "kernels/cuda/common/activations.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/matmul/int8_steps.cuh"

namespace plimsoll::cuda {
namespace {

// With more, a step takes longer than a load from memory.
constexpr int kMostPlacesToFetchAhead = 64;

struct Int8Parameters {
  static constexpr char kName[] = "int8_matmul";
  Int8Tiling tiling;  // Comes first, for the tests that read recorded launches.
  const uint4* pieces;
  const float* token_scales;
  int tokens;
  PackedMatrix matrices[kMaxMatrices];
  Output outputs[kMaxMatrices];
  int row_tile_ends[kMaxMatrices];  // Tiles of rows are numbered through all matrices.
  // If gated, the one matrix is the gate. The up matrix lies in the same way, so far from it.
  bool is_gated;
  int64_t up_shift_bytes;
  const float* up_bias;
  Activation activation;
  Clamping clamping;
  // For experts. Otherwise the routing is null, and each token is one choice of expert 0.
  Routing routing;
  int choices_per_token;
  int64_t strides_bytes[kMaxMatrices];
  std::byte* part_sums;  // [cut tiles, parts, tiling.part_bytes()]
  uint32_t* counters;    // [cut tiles]
  bool has_two_stages;
};

// Where a place's results go, and what they are multiplied by.
struct alignas(8) PlaceEnding {
  int choice;
  float scale;
};

// A block's rows.
struct TileRows {
  int matrix;
  int first_rows[2];  // Of each side.
};

// The start of shared memory, which one or two stages follow. It keeps what is needed after the
// steps, since they have no register to spare.
struct alignas(16) TileFacts {
  PlaceEnding places[kInt8TileTokens];
  Int8Share share;
  ExpertTile tile;
  TileRows rows;
  bool is_last_part;
};

PLIMSOLL_DEVICE TileRows FindTileRows(const Int8Parameters& p, int row_tile) {
  if (p.is_gated) return {0, {row_tile * kSideRows, row_tile * kSideRows}};
  const int matrix = (row_tile >= p.row_tile_ends[0]) + (row_tile >= p.row_tile_ends[1]);
  if (matrix > 0) row_tile -= p.row_tile_ends[matrix - 1];
  return {matrix, {row_tile * kInt8TileRows, row_tile * kInt8TileRows + kSideRows}};
}

// Leaves the block's sums in the scratch. The tile's last block to do so gets true, and the sums of
// all parts, which it adds in their order whichever that block is.
PLIMSOLL_DEVICE bool JoinParts(const Int8Parameters& p, int chunks, TileFacts& facts,
                               ChunkSums (&sums)[kWarpChunks]) {
  const Int8Share& share = facts.share;
  const auto visit_sums = [&](int part, auto visit) {
    std::byte* bytes =
        p.part_sums + int64_t{share.cut_tile * p.tiling.parts + part} * p.tiling.part_bytes();
#pragma unroll
    for (int i = 0; i < 4 * kWarpChunks; ++i) {
      if (i / 4 == chunks) break;
      visit(reinterpret_cast<float4*>(bytes) + (i * kInt8Threads + Thread()),
            sums[i / 4][i / 2 % 2][i % 2]);
    }
  };
  visit_sums(share.part, [](float4* kept, float(&own)[4]) {
    Store(kept, float4{own[0], own[1], own[2], own[3]});
    own[0] = own[1] = own[2] = own[3] = 0;
  });
  __threadfence();
  __syncthreads();
  if (Thread() == 0) {
    // The counter wraps to zero as the last block arrives.
    const auto others = static_cast<uint32_t>(p.tiling.parts - 1);
    facts.is_last_part = atomicInc(p.counters + share.cut_tile, others) == others;
    __threadfence();
  }
  __syncthreads();
  if (!facts.is_last_part) return false;
#pragma unroll 1
  for (int part = 0; part < p.tiling.parts; ++part) {
    visit_sums(part, [](const float4* kept, float(&own)[4]) {
      const auto [x, y, z, w] = LoadFromL2<float4>(kept);
      own[0] += x, own[1] += y, own[2] += z, own[3] += w;
    });
  }
  return true;
}

// The four rows that a lane has results for: g and g + 8 of its warp's, on each side.
struct LaneRows {
  PLIMSOLL_DEVICE LaneRows(const Int8Parameters& p, const TileRows& tile, int expert) {
    const PackedMatrix& matrix = p.matrices[tile.matrix];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const bool is_up = p.is_gated && i >= 2;
      const float* bias = is_up ? p.up_bias : matrix.bias;
      rows[i] = tile.first_rows[i / 2] + FirstRowOfWarp() + i % 2 * 8 + Lane() / 4;
      const bool exists = rows[i] < matrix.rows;
      biases[i] = exists && bias != nullptr ? bias[expert * matrix.rows + rows[i]] : 0;
      is_written[i] = exists && !is_up;
    }
  }

  int rows[4];
  float biases[4];
  bool is_written[4];
};

// All that is added to is read before anything is written, so that the loads are in flight
// together.
PLIMSOLL_DEVICE void WriteChunk(const Int8Parameters& p, const Output& out, const LaneRows& lane,
                                const TileFacts& facts, int chunk, int places,
                                const ChunkSums& sums) {
  float* starts[4];
  float values[4][4];  // [place][row]
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int place = chunk * kInt8ChunkTokens + i / 2 * 8 + Lane() % 4 * 2 + i % 2;
    const PlaceEnding ending = facts.places[place];
    starts[i] = place < places ? out.data + int64_t{ending.choice} * out.stride : nullptr;
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      values[i][row] =
          fmaf(sums[i / 2][row / 2][row % 2 * 2 + i % 2], ending.scale, lane.biases[row]);
    }
  }
  const auto visit_results = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      if (starts[i / 4] == nullptr || !lane.is_written[i % 4]) continue;
      visit(starts[i / 4][lane.rows[i % 4]], values[i / 4][i % 4]);
    }
  };
  if (p.is_gated) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& gate = values[i / 2][i % 2];
      gate = Gated(p.activation, p.clamping, gate, values[i / 2][i % 2 + 2]);
    }
  }
  if (out.accumulate) visit_results([](float held, float& value) { value += held; });
  visit_results([](float& held, float value) { held = value; });
}

PLIMSOLL_DEVICE void FinishTile(const Int8Parameters& p, TileFacts& facts,
                                ChunkSums (&sums)[kWarpChunks]) {
  const int places = facts.tile.size, chunks = ChunksOfWarp(places);
  if (facts.share.cut_tile >= 0 && !JoinParts(p, chunks, facts, sums)) return;
  const LaneRows lane_rows(p, facts.rows, facts.tile.expert);
  if (Thread() < kInt8TileTokens) {
    PlaceEnding& ending = facts.places[Thread()];
    ending.scale = p.token_scales[ending.choice / p.choices_per_token];
  }
  __syncthreads();
  const Output& out = p.outputs[facts.rows.matrix];
#pragma unroll
  for (int i = 0; i < kWarpChunks; ++i) {
    if (i == chunks) break;
    WriteChunk(p, out, lane_rows, facts, ChunkOfWarp(i), places, sums[i]);
  }
}

// Grid: (tiling.blocks()). For experts it has room for any routing, and a block whose tile is empty
// ends at once.
PLIMSOLL_KERNEL(kInt8Threads, 1)
void Int8Kernel(const Int8Parameters p) {
  const Int8Share share = p.tiling.ShareOf(static_cast<int>(blockIdx.x));
  const int first_token = share.token_tile * p.tiling.tile_tokens;
  ExpertTile tile{0, first_token, min(p.tiling.tile_tokens, p.tokens - first_token)};
  if (p.routing.tiles != nullptr) {
    AwaitPriorKernel();
    tile = p.routing.tiles[share.token_tile];
    if (tile.size == 0) return;
  }

  const TileRows tile_rows = FindTileRows(p, share.row_tile);
  const PackedMatrix& matrix = p.matrices[tile_rows.matrix];
  const int64_t shift_bytes = tile.expert * p.strides_bytes[tile_rows.matrix];
  const StagedRows rows{{min(tile_rows.first_rows[0] + Thread() / 4, matrix.rows - 1),
                         min(tile_rows.first_rows[1] + Thread() / 4, matrix.rows - 1)},
                        {shift_bytes, shift_bytes + p.up_shift_bytes}};
  const WeightsAhead ahead(matrix, rows, tile.size <= kMostPlacesToFetchAhead ? share.end_step : 0);
#pragma unroll
  for (int i = 0; i < WeightsAhead::kSteps; ++i) ahead.Fetch(share.first_step + i);
  AwaitPriorKernel();

  int choice = tile.first + min(Thread() / 2, tile.size - 1);
  if (p.routing.tiles != nullptr) choice = p.routing.order[choice];
  const int token = choice / p.choices_per_token;
  TileFacts& facts = *SharedMemory<TileFacts>();
  if (Lane() % 2 == 0) facts.places[Thread() / 2].choice = choice;
  if (Thread() == 0) {
    facts.share = share;
    facts.tile = tile;
    facts.rows = tile_rows;
  }
  const Int8Feed feed{rows,
                      {p.pieces + FirstPiece(p.tokens, token, share.first_step, Lane() % 2),
                       StepStride(p.tokens), tile.size},
                      ahead,
                      share.first_step,
                      share.end_step,
                      ChunksOfWarp(tile.size),
                      reinterpret_cast<Int8Stage*>(&facts + 1),
                      p.has_two_stages};
  if (Thread() < (p.has_two_stages ? 2 : 1)) {
    feed.stages[Thread()].sum_starts = {kSumBias, kSumBias, kSumBias, kSumBias};
  }
  ChunkSums sums[kWarpChunks] = {};
  const bool is_known_type = ForQuantizedType(matrix.type, [&](auto tag) {
    MultiplySteps<typename decltype(tag)::Block>(matrix, feed, sums);
  });
  if (!is_known_type) return Trap();
  // There was at least one step, and so a barrier since the facts were written.
  FinishTile(p, facts, sums);
}

// All but the tiling and the routing.
Int8Parameters Describe(const Int8Product& product, const Workspace& workspace) {
  Int8Parameters p{.pieces = static_cast<const uint4*>(workspace.activations),
                   .token_scales = workspace.token_scales,
                   .tokens = product.tokens,
                   .is_gated = product.is_gated,
                   .activation = product.activation,
                   .clamping = product.clamping,
                   .choices_per_token = 1,
                   .part_sums = static_cast<std::byte*>(workspace.scratch),
                   .counters = workspace.counters};
  int row_tiles = 0;
  for (size_t i = 0; i < kMaxMatrices; ++i) {
    if (i < product.outputs.size()) {
      p.matrices[i] = ViewPlanes(product.stacks[i].first);
      p.matrices[i].codebook = WithWideLevels(p.matrices[i].codebook);
      p.strides_bytes[i] = product.stacks[i].stride_bytes;
      p.outputs[i] = product.outputs[i];
      row_tiles += CeilDiv(p.matrices[i].rows, product.is_gated ? kSideRows : kInt8TileRows);
    }
    p.row_tile_ends[i] = row_tiles;
  }
  if (product.is_gated) {
    const Matrix &gate = product.stacks[0].first, &up = product.stacks[1].first;
    p.up_shift_bytes = std::bit_cast<int64_t>(up.data) - std::bit_cast<int64_t>(gate.data);
    p.up_bias = up.bias;
  }
  return p;
}

void LaunchTiles(Stream& stream, Int8Parameters& p) {
  constexpr int kOneStage = sizeof(TileFacts) + sizeof(Int8Stage);
  constexpr int kTwoStages = kOneStage + sizeof(Int8Stage);
  p.has_two_stages = kTwoStages <= stream.limits().shared_bytes_per_block;
  Launch<Int8Kernel>(
      stream, {{p.tiling.blocks()}, kInt8Threads, p.has_two_stages ? kTwoStages : kOneStage}, p);
}

}  // namespace

void LaunchInt8Product(Stream& stream, const Int8Product& product, const Workspace& workspace) {
  Int8Parameters p = Describe(product, workspace);
  p.tiling = TileInt8Product(p.row_tile_ends[kMaxMatrices - 1], p.tokens, p.matrices[0].columns,
                             stream.limits().multiprocessors, workspace.scratch_bytes);
  LaunchTiles(stream, p);
}

void LaunchInt8Experts(Stream& stream, const ExpertsArgs& args, const Int8Product& product,
                       const Workspace& workspace) {
  const int choices = args.num_tokens * args.active;
  Int8Parameters p = Describe(product, workspace);
  p.routing = workspace.routing;
  p.choices_per_token = choices / product.tokens;
  p.tiling = {
      .row_tiles = p.row_tile_ends[kMaxMatrices - 1],
      .token_tiles = static_cast<int>(MostExpertTiles(choices, args.experts, kInt8TileTokens)),
      .steps = CeilDiv(p.matrices[0].columns, kInt8StepColumns),
      .neighbours_share_weights = false};
  LaunchTiles(stream, p);
}

}  // namespace plimsoll::cuda
