// Flash attention on tensor cores, for prompts. A block takes 64 rows of one run and one KV head,
// where a row is a token and one head of the group, and walks over the keys 64 at a time. Each warp
// keeps the queries and the online softmax of its 16 rows in registers; a lane works on two rows.
//
// `Half` is the type that the tensor cores see: BF16 for a BF16 cache, and F16 for the others.
#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/cuda/common/kv_cache.cuh"
#include "kernels/cuda/launchers.h"

namespace plimsoll::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpLanes;
constexpr int kTileRows = 16 * kWarps;
constexpr int kTileKeys = 64;
// A lane's registers hold the sums of this many dimensions. A wider head is shared among
// blocks, which all compute its scores.
constexpr int kMaxValueDims = 128;
constexpr float kLargestF16 = 65504;

struct TileParameters {
  static constexpr char kName[] = "attend_tiles";
  AttendArgs args;
};

// Heads are padded with zeros to kDims. The 8 after them spread ldmatrix's rows over the banks.
template <int kDims>
using KvTile = uint16_t[kTileKeys][kDims + 8];

template <int kDims>
struct KvTiles {
  static constexpr int kValueDims = std::min(kDims, kMaxValueDims);

  KvTile<kDims> keys;
  KvTile<kValueDims> values;

  PLIMSOLL_DEVICE static int FirstValueDim() {
    return kDims > kValueDims ? static_cast<int>(blockIdx.z) * kValueDims : 0;
  }
};

// Each run's tiles of rows are numbered from here on. That wastes at most one number for each run,
// and needs no table.
PLIMSOLL_HOST_DEVICE int FirstTile(int first_token, int run, int group_size) {
  return first_token * group_size / kTileRows + run;
}

PLIMSOLL_DEVICE int FindRun(const AttendArgs& args, int tile) {
  int low = 0, high = args.batch.num_runs - 1;
  while (low < high) {
    const int middle = (low + high + 1) / 2;
    if (FirstTile(args.batch.runs[middle].first_token, middle, args.group_size) <= tile) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

struct QueryRow {
  int token;
  int head;  // Negative for a row past the run, or another rank's head.
  int position;
};

PLIMSOLL_DEVICE QueryRow FindRow(const AttendArgs& args, const Run& run, int row) {
  const int in_run = min(row / args.group_size, run.num_tokens - 1);
  const int head =
      static_cast<int>(blockIdx.x) * args.group_size + row % args.group_size - args.group_offset;
  const bool exists = row < run.num_tokens * args.group_size && head < args.heads;
  return {run.first_token + in_run, exists ? head : -1, run.first_position + in_run};
}

template <typename Half>
PLIMSOLL_DEVICE uint32_t ReadQueryPair(const AttendArgs& args, const QueryRow& row, int dim) {
  if (row.head < 0 || dim >= args.cache.head_dim) return 0;
  float2 pair = Load<float2>(
      args.queries + (int64_t{row.token} * args.heads + row.head) * args.cache.head_dim + dim);
  if constexpr (Half::kType == TensorType::kF16) {
    if (fabsf(pair.x) > kLargestF16) pair.x = copysignf(kLargestF16, pair.x);
    if (fabsf(pair.y) > kLargestF16) pair.y = copysignf(kLargestF16, pair.y);
  }
  return PackPair<Half>(pair.x, pair.y);
}

// The keys that any of a block's rows sees.
struct KeyRange {
  int slot;
  int begin, end;
};

// `first_key` starts a page. Keys outside the range may be stale, and come out as zeros.
template <typename Half, int kDims>
PLIMSOLL_DEVICE void StartTile(const AttendArgs& args, const KeyRange& range, KvSide side,
                               int first_key, int first_dim, KvTile<kDims>& tile) {
  constexpr int kLanesPerKey = kDims / 8;
  static_assert(kPageTokens % (kThreads / kLanesPerKey) == 0, "a round of keys is in one page");
  const int column = Thread() % kLanesPerKey * 8, dim = first_dim + column;
  const int head = static_cast<int>(blockIdx.x);
  int pages[kTileKeys / kPageTokens];
#pragma unroll
  for (int i = 0; i < kTileKeys / kPageTokens; ++i) {
    pages[i] = PageOf(args.batch, range.slot, min(first_key + i * kPageTokens, range.end - 1));
  }
  ForType<Half, BlockQ8_0, BlockQ4_0>(args.cache.type, [&](auto tag) {
    using Block = typename decltype(tag)::Block;
    if constexpr (!Block::kQuantized || Half::kType == TensorType::kF16) {
#pragma unroll
      for (int first = 0; first < kTileKeys; first += kThreads / kLanesPerKey) {
        const int in_tile = first + Thread() / kLanesPerKey;
        const int key = first_key + in_tile;
        const KvStrip<Block> strip(args.cache, pages[first / kPageTokens], side, head);
        if (key < range.begin || key >= range.end || dim >= args.cache.head_dim) {
          Store(&tile[in_tile][column], uint4{0, 0, 0, 0});
        } else if constexpr (Block::kQuantized) {
          float values[8];
          strip.Read(key, dim).Unpack(values);
          EightFloats<Half>::Write(&tile[in_tile][column], values);
        } else {
          CopyAsync(&tile[in_tile][column], strip.At(key, dim));
        }
      }
    }
  });
}

// A warp's 16 rows. Fragments are laid out as Mma says, and scores are in powers of two.
template <typename Half, int kDims>
class RowTile {
 public:
  static constexpr int kValueDims = KvTiles<kDims>::kValueDims;
  using Scores = float[kTileKeys / 8][4];

  PLIMSOLL_DEVICE RowTile(const AttendArgs& args, const Run& run, int first_row)
      : rows_{FindRow(args, run, first_row + Lane() / 4),
              FindRow(args, run, first_row + Lane() / 4 + 8)} {
#pragma unroll
    for (int i = 0; i < kDims / 4; ++i) {
      queries_[i / 4][i % 4] = ReadQueryPair<Half>(args, rows_[i % 2], i / 2 * 8 + Lane() % 4 * 2);
    }
  }

  PLIMSOLL_DEVICE void Score(const KvTile<kDims>& keys, Scores& scores) const {
#pragma unroll
    for (int dim = 0; dim < kDims; dim += 16) {
#pragma unroll
      for (int key = 0; key < kTileKeys; key += 16) {
        uint32_t b[4];
        LoadMatrices<false>(b, &keys[key + Lane() / 16 * 8 + Lane() % 8][dim + Lane() / 8 % 2 * 8]);
        Mma<Half>(scores[key / 8], queries_[dim / 16], b[0], b[1]);
        Mma<Half>(scores[key / 8 + 1], queries_[dim / 16], b[2], b[3]);
      }
    }
  }

  // Turns scores into weights, and rescales what has been summed so far to match.
  PLIMSOLL_DEVICE void Weigh(const AttendArgs& args, int first_key, Scores& scores) {
    const float scale = args.scale * kLog2E;
    const uint32_t window = args.window > 0 ? args.window : INT32_MAX;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int last_seen = rows_[row].position - first_key - Lane() % 4 * 2;
      float top = largest_[row];
#pragma unroll
      for (int i = 0; i < kTileKeys / 4; ++i) {
        float& score = scores[i / 2][2 * row + i % 2];
        // A later key's age wraps round, to more than any window.
        const auto age = static_cast<uint32_t>(last_seen - (i / 2 * 8 + i % 2));
        score = age < window ? score * scale : -INFINITY;
        top = fmaxf(top, score);
      }
      top = WarpReduce<4>(top, Larger{});
      const float decay = Exp2(largest_[row] - top);
      largest_[row] = top;
      totals_[row] *= decay;
#pragma unroll
      for (int i = 0; i < kValueDims / 4; ++i) sums_[i / 2][2 * row + i % 2] *= decay;
#pragma unroll
      for (int i = 0; i < kTileKeys / 4; ++i) {
        float& score = scores[i / 2][2 * row + i % 2];
        score = Exp2(score - top);
        totals_[row] += score;
      }
    }
  }

  PLIMSOLL_DEVICE void Add(const Scores& weights, const KvTile<kValueDims>& values) {
#pragma unroll
    for (int key = 0; key < kTileKeys; key += 16) {
      const auto &first = weights[key / 8], &second = weights[key / 8 + 1];
      const uint32_t a[4] = {PackPair<Half>(first[0], first[1]), PackPair<Half>(first[2], first[3]),
                             PackPair<Half>(second[0], second[1]),
                             PackPair<Half>(second[2], second[3])};
#pragma unroll
      for (int dim = 0; dim < kValueDims; dim += 16) {
        uint32_t b[4];
        LoadMatrices<true>(b, &values[key + Lane() % 16][dim + Lane() / 16 * 8]);
        Mma<Half>(sums_[dim / 8], a, b[0], b[1]);
        Mma<Half>(sums_[dim / 8 + 1], a, b[2], b[3]);
      }
    }
  }

  PLIMSOLL_DEVICE void Write(const AttendArgs& args) const {
    const float totals[2] = {WarpReduce<4>(totals_[0], Plus{}), WarpReduce<4>(totals_[1], Plus{})};
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      if (rows_[row].head < 0) continue;
      float* out = args.out + int64_t{rows_[row].token} * args.out_stride +
                   rows_[row].head * args.cache.head_dim;
      const float inverse = 1 / WithSink(args, rows_[row].head, largest_[row], totals[row]);
#pragma unroll
      for (int i = 0; i < kValueDims / 4; ++i) {
        const int dim = KvTiles<kDims>::FirstValueDim() + i / 2 * 8 + Lane() % 4 * 2 + i % 2;
        if (dim < args.cache.head_dim) out[dim] = sums_[i / 2][2 * row + i % 2] * inverse;
      }
    }
  }

 private:
  QueryRow rows_[2];
  uint32_t queries_[kDims / 16][4];
  float sums_[kValueDims / 8][4] = {};
  float largest_[2] = {kNoScore, kNoScore};
  float totals_[2] = {};  // This lane's share.
};

// Grid: (KV heads, tiles of rows, shares of a head). The last tiles have the most keys, so they
// start first.
template <typename Half, int kDims>
PLIMSOLL_KERNEL(kThreads, 2)
void AttendTilesKernel(const TileParameters p) {
  AwaitPriorKernel();
  const AttendArgs& args = p.args;
  const int tile = static_cast<int>(gridDim.y - 1 - blockIdx.y);
  const int run_index = FindRun(args, tile);
  const Run run = args.batch.runs[run_index];
  const int first_row = (tile - FirstTile(run.first_token, run_index, args.group_size)) * kTileRows;
  if (run.num_tokens == 1 || first_row >= run.num_tokens * args.group_size) return;
  const KeyRange range{run.slot, OldestKey(args, FindRow(args, run, first_row).position),
                       FindRow(args, run, first_row + kTileRows - 1).position + 1};
  const int start = range.begin / kPageTokens * kPageTokens;

  // Values arrive while keys are multiplied, and the next keys while values are.
  using Tiles = KvTiles<kDims>;
  Tiles& tiles = *SharedMemory<Tiles>();
  StartTile<Half, kDims>(args, range, kKeys, start, 0, tiles.keys);
  RowTile<Half, kDims> rows(args, run, first_row + 16 * Warp());
#pragma unroll 1
  for (int first_key = start; first_key < range.end; first_key += kTileKeys) {
    AwaitCopies();
    __syncthreads();
    StartTile<Half, Tiles::kValueDims>(args, range, kValues, first_key, Tiles::FirstValueDim(),
                                       tiles.values);
    typename RowTile<Half, kDims>::Scores scores = {};
    rows.Score(tiles.keys, scores);

    AwaitCopies();
    __syncthreads();
    if (first_key + kTileKeys < range.end) {
      StartTile<Half, kDims>(args, range, kKeys, first_key + kTileKeys, 0, tiles.keys);
    }
    rows.Weigh(args, first_key, scores);
    rows.Add(scores, tiles.values);
  }
  rows.Write(args);
}

template <typename Half, int kDims>
void LaunchWithDims(Stream& stream, const AttendArgs& args) {
  const Grid blocks{args.cache.kv_heads,
                    FirstTile(args.batch.num_tokens, args.batch.num_runs, args.group_size),
                    CeilDiv(kDims, kMaxValueDims)};
  Launch<AttendTilesKernel<Half, kDims>>(stream, {blocks, kThreads, sizeof(KvTiles<kDims>)},
                                         TileParameters{args});
}

template <typename Half>
void LaunchWithHalf(Stream& stream, const AttendArgs& args) {
  if (args.cache.head_dim <= 64) return LaunchWithDims<Half, 64>(stream, args);
  if (args.cache.head_dim <= 128) return LaunchWithDims<Half, 128>(stream, args);
  if (args.cache.head_dim <= 256) return LaunchWithDims<Half, 256>(stream, args);
  LaunchWithDims<Half, kMaxHeadDim>(stream, args);
}

}  // namespace

bool CanAttendInTiles(const DeviceLimits& limits, const KvCache& cache) {
  constexpr int kWidestBytes = sizeof(KvTiles<kMaxHeadDim>);
  if (cache.head_dim > 256 && kWidestBytes > limits.shared_bytes_per_block) return false;
  return cache.type == TensorType::kBF16 ? limits.has_bf16() : limits.has_mma();
}

void LaunchAttendTiles(Stream& stream, const AttendArgs& args) {
  if (args.cache.type == TensorType::kBF16) return LaunchWithHalf<BlockBF16>(stream, args);
  LaunchWithHalf<BlockF16>(stream, args);
}

}  // namespace plimsoll::cuda
