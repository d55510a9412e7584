// Attention for one token at a time, for cards and caches that cannot use attend_tiles.cu. A block
// takes up to four heads that share a KV head, over one range of the sequence. Within it, teams of
// lanes take four keys each, and a lane eight dimensions. The last block of a token to finish
// merges the ranges.
//
// A head wider than a warp's 256 dimensions has two parts. It takes the places of two heads, whose
// scores are added up.
#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "kernels/cuda/attention/partial.cuh"
#include "kernels/cuda/common/kv_cache.cuh"
#include "kernels/cuda/footprint.h"
#include "kernels/cuda/launchers.h"

namespace plimsoll::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kResidentBlocks = 3;
constexpr int kHeads = 4;
constexpr int kPartDims = 8 * kWarpLanes;
constexpr int kKeysPerTeam = 4;
constexpr int kMinTeamLanes = 4;
constexpr int kMinKeysPerSplit = 64;

struct SplitParameters {
  static constexpr char kName[] = "attend_split";
  AttendArgs args;
  int team_lanes;  // A power of two.
  int heads_per_block;
  int blocks_per_group;
  Partial* partials;   // [blocks of one split, splits, heads_per_block * head_dim / 4]
  uint32_t* counters;  // [blocks of one split]
};

struct SharedSums {
  float4 values[kHeads][kThreads][2];
  float2 scores[kHeads][kThreads / kMinTeamLanes];
  bool is_last;
};

// What one block does.
struct Task {
  int token;
  int kv_head;
  int first_head;  // May be negative: heads outside [begin_head, end_head) are another rank's.
  int begin_head, end_head;
  int oldest_key;          // Of the window.
  int begin_key, end_key;  // The first is a multiple of kKeysPerTeam, so may be before the oldest.
  int splits;              // How many of the grid's this token's length is worth.
};

// False if the block has nothing to do.
PLIMSOLL_DEVICE bool FindTask(const SplitParameters& p, Task& task) {
  const AttendArgs& args = p.args;
  task.token = static_cast<int>(blockIdx.x);
  if (args.batch.slots[task.token] == kPaddingSlot) return false;
  task.kv_head = static_cast<int>(blockIdx.y) / p.blocks_per_group;
  const int group_start = task.kv_head * args.group_size - args.group_offset;
  task.first_head =
      group_start + static_cast<int>(blockIdx.y) % p.blocks_per_group * p.heads_per_block;
  task.begin_head = max(task.first_head, 0);
  task.end_head =
      min(min(task.first_head + p.heads_per_block, group_start + args.group_size), args.heads);

  const int length = args.batch.positions[task.token] + 1;
  task.oldest_key = OldestKey(args, length - 1);
  const int first_key = task.oldest_key / kKeysPerTeam * kKeysPerTeam;
  const int share = max(CeilDiv(length - first_key, static_cast<int>(gridDim.z)), kMinKeysPerSplit);
  const int keys_per_split = RoundUp(share, kThreads / p.team_lanes * kKeysPerTeam);
  task.splits = CeilDiv(length - first_key, keys_per_split);
  task.begin_key = first_key + static_cast<int>(blockIdx.z) * keys_per_split;
  task.end_key = min(task.begin_key + keys_per_split, length);
  return task.begin_head < task.end_head && task.begin_key < task.end_key;
}

// One lane's eight dimensions of its team's online softmax.
struct LaneSums {
  float values[kHeads][8];
  float largest[kHeads];
  float total[kHeads];

  // Turns scores into weights, and rescales what has been summed so far to match.
  PLIMSOLL_DEVICE void Weigh(float (&scores)[kKeysPerTeam][kHeads]) {
#pragma unroll
    for (int head = 0; head < kHeads; ++head) {
      float top = largest[head];
#pragma unroll
      for (int key = 0; key < kKeysPerTeam; ++key) top = fmaxf(top, scores[key][head]);
      const float decay = Exp2(largest[head] - top);
      largest[head] = top;
      total[head] *= decay;
#pragma unroll
      for (int i = 0; i < 8; ++i) values[head][i] *= decay;
#pragma unroll
      for (int key = 0; key < kKeysPerTeam; ++key) {
        scores[key][head] = Exp2(scores[key][head] - top);
        total[head] += scores[key][head];
      }
    }
  }
};

// Adds the four keys from `first_key` on, which lie in one page. Those outside the window or the
// range may be stale, so they are read as the nearest key inside, and get no weight.
template <typename Block, int kParts>
PLIMSOLL_DEVICE void AddKeys(const SplitParameters& p, const Task& task, int page, int first_key,
                             const int (&dims)[kParts], const float (&queries)[kHeads][8],
                             LaneSums& sums) {
  const KvStrip<Block> key_strip(p.args.cache, page, kKeys, task.kv_head);
  const KvStrip<Block> value_strip(p.args.cache, page, kValues, task.kv_head);
  typename KvStrip<Block>::Eight keys[kKeysPerTeam][kParts], values[kKeysPerTeam][kParts];
  const auto nearest = [&](int key) {
    return min(max(first_key + key, task.oldest_key), task.end_key - 1);
  };
#pragma unroll
  for (int key = 0; key < kKeysPerTeam; ++key) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      keys[key][part] = key_strip.Read(nearest(key), dims[part]);
      values[key][part] = value_strip.Read(nearest(key), dims[part]);
    }
  }

  float scores[kKeysPerTeam][kHeads];
  float eights[kParts][8];
#pragma unroll
  for (int key = 0; key < kKeysPerTeam; ++key) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) keys[key][part].Unpack(eights[part]);
#pragma unroll
    for (int head = 0; head < kHeads; ++head) {
      scores[key][head] = nearest(key) == first_key + key ? 0 : -INFINITY;
#pragma unroll
      for (int i = 0; i < 8; ++i) scores[key][head] += queries[head][i] * eights[head % kParts][i];
    }
#pragma unroll
    for (int head = 0; head < kHeads && kParts == 2; head += 2) {
      scores[key][head] = scores[key][head + 1] = scores[key][head] + scores[key][head + 1];
    }
  }
#pragma unroll 1
  for (int mask = p.team_lanes / 2; mask > 0; mask /= 2) {
#pragma unroll
    for (int i = 0; i < kKeysPerTeam * kHeads; ++i) {
      scores[i / kHeads][i % kHeads] += ShuffleXor(scores[i / kHeads][i % kHeads], mask);
    }
  }
  sums.Weigh(scores);
#pragma unroll
  for (int key = 0; key < kKeysPerTeam; ++key) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) values[key][part].Unpack(eights[part]);
#pragma unroll
    for (int i = 0; i < kHeads * 8; ++i)
      sums.values[i / 8][i % 8] += scores[key][i / 8] * eights[i / 8 % kParts][i % 8];
  }
}

// Leaves each team's sums over the block's range in shared memory.
template <typename Block, int kParts>
PLIMSOLL_DEVICE void SumRange(const SplitParameters& p, const Task& task, SharedSums& shared) {
  const AttendArgs& args = p.args;
  const int team = Thread() / p.team_lanes;
  int dims[kParts];
  bool has_dims[kParts];
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    const int dim = part * kPartDims + Thread() % p.team_lanes * 8;
    has_dims[part] = dim < args.cache.head_dim;
    dims[part] = has_dims[part] ? dim : 0;
  }
  float queries[kHeads][8];
  LaneSums sums{};
#pragma unroll
  for (int i = 0; i < kHeads; ++i) {
    const int head = min(max(task.first_head + i / kParts, task.begin_head), task.end_head - 1);
    ReadFloats(args.queries + (int64_t{task.token} * args.heads + head) * args.cache.head_dim +
                   dims[i % kParts],
               queries[i]);
#pragma unroll
    for (int j = 0; j < 8; ++j) queries[i][j] *= has_dims[i % kParts] ? args.scale * kLog2E : 0;
    sums.largest[i] = kNoScore;
  }

  const int slot = args.batch.slots[task.token];
  const int stride = kThreads / p.team_lanes * kKeysPerTeam;
  const auto page_at = [&](int start) {
    return PageOf(args.batch, slot, min(start + team * kKeysPerTeam, task.end_key - 1));
  };
  int page = page_at(task.begin_key);
#pragma unroll 1
  for (int start = task.begin_key; start < task.end_key; start += stride) {
    const int next_page = page_at(start + stride);
    AddKeys<Block>(p, task, page, start + team * kKeysPerTeam, dims, queries, sums);
    page = next_page;
  }

#pragma unroll
  for (int i = 0; i < kHeads; ++i) {
    EightFloats<BlockF32>::Write(shared.values[i][Thread()], sums.values[i]);
    if (Thread() % p.team_lanes == 0) shared.scores[i][team] = {sums.largest[i], sums.total[i]};
  }
  __syncthreads();
}

// Results are counted in quads: four dimensions of one of the block's heads.
PLIMSOLL_DEVICE Partial MergeTeams(const SplitParameters& p, const SharedSums& shared, int quad) {
  const int head_quads = p.args.cache.head_dim / 4;
  const int part = quad % head_quads / (kPartDims / 4),
            in_head = quad % head_quads % (kPartDims / 4);
  const int head = quad / head_quads * (kHeads / p.heads_per_block) + part;
  Partial merged = Partial::Empty();
  for (int team = 0; team < kThreads / p.team_lanes; ++team) {
    merged.Merge({shared.values[head][team * p.team_lanes + in_head / 2][in_head % 2],
                  shared.scores[head][team]});
  }
  return merged;
}

PLIMSOLL_DEVICE void WriteQuad(const AttendArgs& args, const Task& task, int quad,
                               const Partial& sum) {
  const int head = task.first_head + quad / (args.cache.head_dim / 4);
  if (head < task.begin_head || head >= task.end_head) return;
  sum.Write(args, task.token, head, 4 * quad % args.cache.head_dim);
}

// Grid: (tokens, KV heads * blocks_per_group, splits).
template <typename Block, int kParts>
PLIMSOLL_KERNEL(kThreads, kParts == 1 ? kResidentBlocks : 2)
void AttendSplitKernel(const SplitParameters p) {
  AwaitPriorKernel();
  Task task;
  if (!FindTask(p, task)) return;
  SharedSums& shared = *SharedMemory<SharedSums>();
  SumRange<Block, kParts>(p, task, shared);

  const int quads = kHeads / kParts * p.args.cache.head_dim / 4;
  if (task.splits == 1) {
    for (int quad = Thread(); quad < quads; quad += kThreads) {
      WriteQuad(p.args, task, quad, MergeTeams(p, shared, quad));
    }
    return;
  }

  const uint32_t block = blockIdx.x * gridDim.y + blockIdx.y;
  Partial* partials = p.partials + int64_t{block} * gridDim.z * quads;
  for (int quad = Thread(); quad < quads; quad += kThreads) {
    partials[blockIdx.z * quads + quad] = MergeTeams(p, shared, quad);
  }
  if (!ArrivesLast(p.counters + block, task.splits, shared.is_last)) return;
  for (int quad = Thread(); quad < quads; quad += kThreads) {
    Partial merged = Partial::Empty();
#pragma unroll 8
    for (int split = 0; split < task.splits; ++split) {
      const Partial& partial = partials[split * quads + quad];
      merged.Merge({LoadFromL2<float4>(&partial.values), LoadFromL2<float2>(&partial.scores)});
    }
    WriteQuad(p.args, task, quad, merged);
  }
}

}  // namespace

void LaunchAttendSplit(Stream& stream, const AttendArgs& args, const Workspace& workspace) {
  const auto lanes =
      static_cast<int>(std::bit_ceil(static_cast<uint32_t>(args.cache.head_dim / 8)));
  const bool is_wide = args.cache.head_dim > kPartDims;
  const int heads_per_block = is_wide ? kHeads / 2 : kHeads;
  const SplitParameters p{args,
                          std::clamp(lanes, kMinTeamLanes, kWarpLanes),
                          heads_per_block,
                          CeilDiv(args.group_size, heads_per_block),
                          static_cast<Partial*>(workspace.scratch),
                          workspace.counters};
  Grid blocks{args.batch.num_tokens, args.cache.kv_heads * p.blocks_per_group};
  if (const int unsplit = blocks.x * blocks.y; unsplit <= kAttentionCounters) {
    const auto split_bytes =
        static_cast<int64_t>(sizeof(Partial)) * unsplit * heads_per_block * args.cache.head_dim / 4;
    const int64_t splits =
        std::min<int64_t>({CeilDiv(2 * kResidentBlocks * stream.limits().multiprocessors, unsplit),
                           kMaxAttentionSplits, workspace.scratch_bytes / split_bytes});
    blocks.z = std::max(1, static_cast<int>(splits));
    if (args.window > 0) blocks.z = std::min(blocks.z, CeilDiv(args.window, kMinKeysPerSplit) + 1);
  }
  VisitKvBlock(args.cache.type, [&](auto tag) {
    using Block = typename decltype(tag)::Block;
    const LaunchShape shape{blocks, kThreads, sizeof(SharedSums)};
    if (is_wide) return Launch<AttendSplitKernel<Block, 2>>(stream, shape, p);
    Launch<AttendSplitKernel<Block, 1>>(stream, shape, p);
  });
}

}  // namespace plimsoll::cuda
