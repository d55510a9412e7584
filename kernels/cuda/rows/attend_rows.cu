// Attention over rows. None of these kernels is a template: sizes and types are arguments.

#include <algorithm>

#include "kernels/cuda/launchers.h"
#include "kernels/cuda/rows/row_tile.cuh"

namespace plimsoll::cuda {
namespace {

constexpr int kRowTileThreads = kRowTileWarps * kWarpLanes;
constexpr int kMostRowParts = 64;

struct RowTileParameters {
  static constexpr char kName[] = "attend_row_tiles";
  RowWork work;
};

PLIMSOLL_KERNEL(kRowTileThreads, 2)
void RowTileKernel(const RowTileParameters p) {
  AwaitPriorKernel();
  const AttendRowsArgs& args = p.work.args;
  const int token = p.work.Token();
  const Range heads = args.HeadsOfTile(static_cast<int>(blockIdx.y), kRowTileHeads);
  if (token < 0 || heads.begin == heads.end) return;
  const KeyList keys(args.choice, token, args.batch.positions[token]);
  const Range own = p.work.Keys(keys.size());
  if (own.begin >= own.end) return;

  RowTileShared& shared = *SharedMemory<RowTileShared>();
  const int slot = args.batch.slots[token],
            head = (heads.begin + args.group_offset) / args.group_size;
  RowTile tile(args, token, heads);
  // Each round fetches the rows of the next.
  for (int first = own.begin - kRowStepKeys, buffer = 1; first < own.end;
       first += kRowStepKeys, buffer ^= 1) {
    AwaitCopies();
    __syncthreads();
    if (first + kRowStepKeys < own.end) {
      FetchRows(args, keys, slot, head, first + kRowStepKeys, own.end, shared.rows[buffer ^ 1]);
    }
    if (first >= own.begin) tile.Step(args, shared, buffer, own.end - first);
  }
  tile.Leave(p.work, token, heads);
}

struct RowWarpParameters {
  static constexpr char kName[] = "attend_rows";
  RowWork work;
};

// A warp for each head.
PLIMSOLL_KERNEL(kWarpLanes, 1)
void RowWarpKernel(const RowWarpParameters p) {
  constexpr int kColumns = 8 * kWarpLanes, kValueSteps = kMaxHeadDim / kColumns;
  AwaitPriorKernel();
  const AttendRowsArgs& args = p.work.args;
  const int token = p.work.Token(), head = static_cast<int>(blockIdx.y);
  if (token < 0) return;
  const KeyList keys(args.choice, token, args.batch.positions[token]);
  const Range own = p.work.Keys(keys.size());
  if (own.begin >= own.end) return;

  const int cache_head = (head + args.group_offset) / args.group_size;
  float sums[kValueSteps][8] = {}, largest = kNoScore, total = 0;
  for (int key = own.begin; key < own.end; ++key) {
    const int position = keys[key], page = PageOf(args.batch, args.batch.slots[token], position);
    float score = 0, row[8];
    for (int column = 8 * Lane(); column < args.key_dim; column += kColumns) {
      float query[8];
      ReadFloats(args.queries.At(token, head) + column, query);
      ReadRow(args.cache, page, cache_head, position, column, row);
#pragma unroll
      for (int i = 0; i < 8; ++i) score += query[i] * row[i];
    }
    score = WarpReduce(score, Plus{}) * (args.scale * kLog2E);
    const float top = fmaxf(largest, score), decay = Exp2(largest - top),
                weight = Exp2(score - top);
    largest = top;
    total = total * decay + weight;
#pragma unroll
    for (int step = 0; step < kValueSteps; ++step) {
      const int column = step * kColumns + 8 * Lane();
      if (column >= args.value_dim) continue;
      ReadRow(args.cache, page, cache_head, position, args.first_value + column, row);
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[step][i] = sums[step][i] * decay + weight * row[i];
    }
  }
  __syncwarp();
  const RowWork::Result result = p.work.Leave(token, head, largest, total, Lane() == 0);
#pragma unroll
  for (int step = 0; step < kValueSteps; ++step) {
    const int column = step * kColumns + 8 * Lane();
    if (column >= args.value_dim) continue;
#pragma unroll
    for (float& sum : sums[step]) sum *= result.factor;
    EightFloats<BlockF32>::Write(result.sums + column, sums[step]);
  }
}

struct RowMergeParameters {
  static constexpr char kName[] = "merge_row_parts";
  RowWork work;
};

// Grid: (tokens or runs, heads). A thread has four values.
PLIMSOLL_KERNEL(kMaxHeadDim / 4, 1)
void RowMergeKernel(const RowMergeParameters p) {
  AwaitPriorKernel();
  const AttendRowsArgs& args = p.work.args;
  const int token = p.work.Token(), head = static_cast<int>(blockIdx.y), column = 4 * Thread();
  if (token < 0 || column >= args.value_dim) return;
  const int keys = KeyList(args.choice, token, args.batch.positions[token]).size();
  const int parts = CeilDiv(keys, p.work.PartKeys(keys));
  float largest = kNoScore, total = 0;
  for (int i = 0; i < parts; ++i) largest = fmaxf(largest, p.work.Partial(head, i)[args.value_dim]);
  float4 sum{0, 0, 0, 0};
  for (int i = 0; i < parts; ++i) {
    const float* partial = p.work.Partial(head, i);
    const float share = Exp2(partial[args.value_dim] - largest);
    const auto part = Load<float4>(partial + column);
    total += share * partial[args.value_dim + 1];
    sum = {sum.x + share * part.x, sum.y + share * part.y, sum.z + share * part.z,
           sum.w + share * part.w};
  }
  Store(args.out.At(token, head) + column,
        float4{sum.x / total, sum.y / total, sum.z / total, sum.w / total});
}

}  // namespace

bool CanAttendRowsInTiles(const DeviceLimits& limits, const AttendRowsArgs& args) {
  return limits.has_mma() && args.key_dim % 16 == 0 && args.value_dim % 16 == 0;
}

void LaunchAttendRows(Stream& stream, const AttendRowsArgs& args, RowsMethod method,
                      const Workspace& workspace) {
  const bool in_tiles = method == RowsMethod::kTiles;
  const int tiles = in_tiles ? args.cache.heads * args.TilesPerGroup(kRowTileHeads) : args.heads;
  const auto parts_for = [&](int count) {
    const int wanted = (in_tiles ? 4 : 32) * stream.limits().multiprocessors;
    const int64_t part_bytes = int64_t{4} * count * args.heads * (args.value_dim + 4);
    const int64_t parts = std::min<int64_t>(
        {CeilDiv(wanted, count * tiles), kMostRowParts, workspace.scratch_bytes / part_bytes});
    return method == RowsMethod::kPlain ? 1 : std::max(1, static_cast<int>(parts));
  };
  const auto launch = [&](RowTokens tokens, int count) {
    const RowWork work{args, tokens, parts_for(count), static_cast<float*>(workspace.scratch)};
    const Grid blocks{count, tiles, work.parts};
    if (in_tiles) {
      Launch<RowTileKernel>(stream, {blocks, kRowTileThreads, sizeof(RowTileShared)},
                            RowTileParameters{work});
    } else {
      Launch<RowWarpKernel>(stream, {blocks, kWarpLanes}, RowWarpParameters{work});
    }
    if (work.parts == 1) return;
    Launch<RowMergeKernel>(stream, {{count, args.heads}, kMaxHeadDim / 4},
                           RowMergeParameters{work});
  };
  const int tokens = args.batch.num_tokens, runs = args.batch.num_runs;
  if (runs <= 1 || parts_for(runs) < 4 * parts_for(tokens)) return launch(RowTokens::kAll, tokens);
  launch(RowTokens::kAllButLastOfRuns, tokens);
  launch(RowTokens::kLastOfRuns, runs);
}

}  // namespace plimsoll::cuda
