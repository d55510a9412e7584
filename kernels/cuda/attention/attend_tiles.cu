// Flash attention on tensor cores, for any step. tile_work.cuh deals pieces of tiles to the blocks,
// and the last block to finish a piece of a tile merges them all.
//
// A warp holds at most 128 dimensions, so a wider head has two or four parts. A team is one warp
// for each part, and adds up its scores through shared memory. That leaves a block four, two or one
// teams, and a tile and a step are 16 rows and 16 keys for each. In a tile of over 16 rows, a team
// takes 16 rows and all the keys. In a smaller one, as in decoding, it takes all the rows and one
// page of each step's keys.
#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/cuda/attention/kv_feed.cuh"
#include "kernels/cuda/attention/partial.cuh"
#include "kernels/cuda/attention/tile_work.cuh"
#include "kernels/cuda/attention/warp_rows.cuh"
#include "kernels/cuda/launchers.h"

namespace plimsoll::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpLanes;
constexpr int kResidentBlocks = 2;
constexpr int kMostWarpDims = 128;
constexpr int kPiecesInFlight = 16;

struct TileParameters {
  static constexpr char kName[] = "attend_tiles";
  AttendArgs args;
  int sharers;
  // [2 * sharers, slot_rows, head_dim + 4]. A row is its sums, and then its Partial::scores.
  float* slots;
  int slot_rows;
  uint32_t* counters;  // [sharers]: by a tile's first block.
};

// For heads of up to kHeadDims.
template <int kHeadDims>
struct TileBlock {
  static constexpr int kDims = std::min(kHeadDims, kMostWarpDims);
  static constexpr int kParts = kHeadDims / kDims;
  static constexpr int kTeams = kWarps / kParts;
  static constexpr int kSide = kTeams * kWarpRows;

  PLIMSOLL_DEVICE static int Team() { return Warp() / kParts; }
  PLIMSOLL_DEVICE static int Part() { return Warp() % kParts; }

  // The block's shared memory. What has a place for each warp is [team][part].
  union {
    KvSlab<kDims> slabs[2][kWarps];  // By KvSide. Team i brings page i of a step.
    RowSums<kDims> sums[kWarps];     // After a piece's last step.
  };
  float4 part_scores[kWarps][2 * kTeams][kParts > 1 ? kWarpLanes : 1];
  float2 row_scores[kWarps][kWarpRows];
  TileWork<kSide> work;
  TilePiece piece;
  bool has_piece;
  bool is_last;
};

// Every warp of a team adds the parts in one order, and so gets the same bits.
template <int kPages, int kHeadDims, typename Scores>
PLIMSOLL_DEVICE void AddUpParts(const TileBlock<kHeadDims>& block, Scores& scores) {
  using Shape = TileBlock<kHeadDims>;
  if constexpr (Shape::kParts > 1) {
#pragma unroll
    for (int i = 0; i < 2 * kPages; ++i) {
      float4 sum{0, 0, 0, 0};
#pragma unroll
      for (int part = 0; part < Shape::kParts; ++part) {
        const float4 one = block.part_scores[Shape::Team() * Shape::kParts + part][i][Lane()];
        sum = {sum.x + one.x, sum.y + one.y, sum.z + one.z, sum.w + one.w};
      }
      scores[i][0] = sum.x;
      scores[i][1] = sum.y;
      scores[i][2] = sum.z;
      scores[i][3] = sum.w;
    }
  }
}

// Leaves each warp's sums over the piece's keys in shared memory.
template <typename Block, int kHeadDims>
PLIMSOLL_DEVICE void SumPiece(const AttendArgs& args, TileBlock<kHeadDims>& block) {
  using Shape = TileBlock<kHeadDims>;
  constexpr int kTeams = Shape::kTeams, kSide = Shape::kSide;
  using Feed = KvFeed<Block, Shape::kDims>;
  using Rows = WarpRows<typename Feed::Half, Shape::kDims, kTeams, Shape::kParts>;
  const TilePiece& piece = block.piece;
  const bool takes_one_page = kTeams == 1 || piece.rows <= kWarpRows;
  const int first_slab = takes_one_page ? Warp() : Shape::Part();
  const int own_key = Shape::Team() * kPageTokens;
  const int start = piece.keys.FirstPageStart() + piece.first_step * kSide;
  const int end = piece.keys.FirstPageStart() + piece.end_step * kSide;

  const SlabPlace anywhere{piece.keys, piece.kv_head, Shape::Part() * Shape::kDims};
  const auto place_of = [&](int first_key) {
    SlabPlace place = anywhere;
    place.first_key = first_key + own_key;
    place.page = PageOf(args.batch, piece.run.slot, place.NearestKey(0));
    return place;
  };
  Feed feed(args.cache, block.slabs[kKeys][Warp()], block.slabs[kValues][Warp()]);
  SlabPlace next = place_of(start + kSide);
  feed.Start(place_of(start));
  Rows rows(args, piece, takes_one_page ? 0 : Shape::Team() * kWarpRows, anywhere.first_dim);

#pragma unroll 1
  for (int first_key = start; first_key < end; first_key += kSide) {
    const bool has_next = first_key + kSide < end;
    feed.AwaitKeys(has_next, next);
    // Pages are looked up a step before they are needed.
    const SlabPlace after_next = place_of(first_key + 2 * kSide);
    __syncthreads();
    typename Rows::Scores scores = {};
    const auto* keys = &block.slabs[kKeys][first_slab];
    takes_one_page ? rows.template Score<1>(keys, scores)
                   : rows.template Score<kTeams>(keys, scores);
    if constexpr (Shape::kParts > 1) {
#pragma unroll
      for (int i = 0; i < 2 * kTeams; ++i) {
        block.part_scores[Warp()][i][Lane()] = {scores[i][0], scores[i][1], scores[i][2],
                                                scores[i][3]};
      }
    }
    __syncthreads();
    feed.RefillKeys(has_next, next);

    if (takes_one_page) {
      AddUpParts<1>(block, scores);
      rows.template Weigh<1>(args, first_key + own_key, scores);
    } else {
      AddUpParts<kTeams>(block, scores);
      rows.template Weigh<kTeams>(args, first_key, scores);
    }
    feed.AwaitValues();
    __syncthreads();
    const auto* values = &block.slabs[kValues][first_slab];
    takes_one_page ? rows.template Add<1>(scores, values)
                   : rows.template Add<kTeams>(scores, values);
    __syncthreads();
    feed.RefillValues(has_next, next);
    next = after_next;
  }
  rows.Leave(block.sums[Warp()], block.row_scores[Warp()]);
  __syncthreads();
}

// The lane's four dimensions of a row, from the teams that worked on it.
template <int kHeadDims>
PLIMSOLL_DEVICE Partial MergeTeams(const TileBlock<kHeadDims>& block, int row) {
  using Shape = TileBlock<kHeadDims>;
  const auto of_team = [&](int team) {
    const int warp = team * Shape::kParts + Shape::Part();
    return Partial{Load<float4>(&block.sums[warp][row % kWarpRows][4 * Lane()]),
                   block.row_scores[warp][row % kWarpRows]};
  };
  Partial merged = of_team(row / kWarpRows);
  if (block.piece.rows <= kWarpRows) {
#pragma unroll
    for (int team = 1; team < Shape::kTeams; ++team) merged.Merge(of_team(team));
  }
  return merged;
}

PLIMSOLL_DEVICE float* RowInSlot(const TileParameters& p, int slot, int row) {
  return p.slots + (slot * p.slot_rows + row) * (p.args.cache.head_dim + 4);
}

// In the order of the keys, so that the result does not depend on which block came last.
PLIMSOLL_DEVICE Partial MergePieces(const TileParameters& p, const TilePiece& piece, int row,
                                    int dim) {
  Partial merged = Partial::Empty();
#pragma unroll 1
  for (int first = 0; first < piece.pieces; first += kPiecesInFlight) {
    Partial partials[kPiecesInFlight];
#pragma unroll
    for (int i = 0; i < kPiecesInFlight; ++i) {
      const float* stored = RowInSlot(p, piece.Slot(min(first + i, piece.pieces - 1)), row);
      partials[i] = {LoadFromL2<float4>(stored + dim),
                     LoadFromL2<float2>(stored + p.args.cache.head_dim)};
    }
    // Keeps the compiler from moving each load down to its use.
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kPiecesInFlight; ++i) {
      if (first + i < piece.pieces) merged.Merge(partials[i]);
    }
  }
  return merged;
}

// A team takes a row at a time, and a lane four of its dimensions.
template <int kHeadDims>
PLIMSOLL_DEVICE void WritePiece(const TileParameters& p, TileBlock<kHeadDims>& block) {
  using Shape = TileBlock<kHeadDims>;
  const AttendArgs& args = p.args;
  const TilePiece piece = block.piece;
  const int dim = Shape::Part() * Shape::kDims + 4 * Lane();
  const bool has_dims = 4 * Lane() < Shape::kDims && dim < args.cache.head_dim;
  if (piece.pieces > 1) {
    for (int row = Shape::Team(); row < piece.rows && has_dims; row += Shape::kTeams) {
      const Partial partial = MergeTeams(block, row);
      float* stored = RowInSlot(p, piece.Slot(piece.index), row);
      Store(stored + dim, partial.values);
      if (dim == 0) Store(stored + args.cache.head_dim, partial.scores);
    }
    if (!ArrivesLast(p.counters + piece.first_block, piece.pieces, block.is_last)) return;
  }
#pragma unroll 1
  for (int row = Shape::Team(); row < piece.rows; row += Shape::kTeams) {
    const QueryRow query = FindRow(args, piece, row);
    if (query.head < 0) continue;
    Partial whole = Partial::Empty();
    if (piece.pieces > 1) {
      whole = MergePieces(p, piece, row, has_dims ? dim : 0);
    } else if (has_dims) {
      whole = MergeTeams(block, row);
    }
    if (has_dims) whole.Write(args, query.token, query.head, dim);
  }
}

template <typename Block, int kHeadDims>
PLIMSOLL_KERNEL(kThreads, kResidentBlocks)
void AttendTilesKernel(const TileParameters p) {
  AwaitPriorKernel();
  auto& block = *SharedMemory<TileBlock<kHeadDims>>();
  if (Warp() == 0) {
    const auto work = decltype(block.work)::Of(p.args, static_cast<int>(blockIdx.x), p.sharers);
    if (Lane() == 0) block.work = work;
  }
  for (;;) {
    if (Thread() == 0) block.has_piece = block.work.Next(p.args, block.piece);
    __syncthreads();
    if (!block.has_piece) return;
    SumPiece<Block>(p.args, block);
    WritePiece(p, block);
    __syncthreads();
  }
}

template <typename Block, int kHeadDims>
void LaunchWithDims(Stream& stream, const AttendArgs& args, const Workspace& workspace) {
  using Shape = TileBlock<kHeadDims>;
  const DeviceLimits& limits = stream.limits();
  constexpr int kBytes = sizeof(Shape), kSystemBytes = 1024;
  const int resident =
      std::min(kResidentBlocks, limits.shared_bytes_per_block / (kBytes + kSystemBytes));
  const int slot_rows = std::min(Shape::kSide, args.batch.num_tokens * args.group_size);
  const int64_t slot_bytes = int64_t{4} * slot_rows * (args.cache.head_dim + 4);
  // A single sharer cuts no tile, and so needs no slot.
  const int64_t most_sharers =
      std::clamp<int64_t>(workspace.scratch_bytes / (2 * slot_bytes), 1,
                          std::min(resident * limits.multiprocessors, kAttentionCounters));
  const TileGrid grid = TileGridFor(args, Shape::kSide, static_cast<int>(most_sharers));
  Launch<AttendTilesKernel<Block, kHeadDims>>(
      stream, {{grid.blocks}, kThreads, kBytes},
      TileParameters{args, grid.sharers, static_cast<float*>(workspace.scratch), slot_rows,
                     workspace.counters});
}

}  // namespace

bool CanAttendInTiles(const DeviceLimits& limits, const KvCache& cache) {
  return cache.type == TensorType::kBF16 ? limits.has_bf16() : limits.has_mma();
}

void LaunchAttendTiles(Stream& stream, const AttendArgs& args, const Workspace& workspace) {
  VisitKvBlock(args.cache.type, [&](auto tag) {
    using Block = typename decltype(tag)::Block;
    if (args.cache.head_dim <= 64) return LaunchWithDims<Block, 64>(stream, args, workspace);
    if (args.cache.head_dim <= 128) return LaunchWithDims<Block, 128>(stream, args, workspace);
    if (args.cache.head_dim <= 256) return LaunchWithDims<Block, 256>(stream, args, workspace);
    LaunchWithDims<Block, kMaxHeadDim>(stream, args, workspace);
  });
}

}  // namespace plimsoll::cuda
