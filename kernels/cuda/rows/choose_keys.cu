// Sparse attention's index. A block scores groups a round at a time, and sorts each round in with
// the best so far. A few tokens have several blocks each, whose choices a second launch merges.

#include <algorithm>

#include "kernels/cuda/launchers.h"
#include "kernels/cuda/rows/row_cache.cuh"

namespace plimsoll::cuda {
namespace {

constexpr int kIndexThreads = 256;
constexpr int kRoundGroups = kMaxChosenGroups;
constexpr int kMostIndexParts = 12;  // Merging more would take longer than scoring.

struct PoolKeysParameters {
  static constexpr char kName[] = "pool_keys";
  ChooseKeysArgs args;
};

// A warp for each token.
PLIMSOLL_KERNEL(kWarpLanes, 1)
void PoolKeysKernel(const PoolKeysParameters p) {
  AwaitPriorKernel();
  const ChooseKeysArgs& args = p.args;
  const int slot = args.batch.slots[blockIdx.x], size = args.choice.group, dim = args.tokens.width;
  const int end = args.batch.positions[blockIdx.x] + 1, first = end - size;
  if (slot == kPaddingSlot || end % size != 0) return;
  float* mean = SharedMemory<float>();
  for (int i = Lane(); i < dim; i += kWarpLanes) {
    float sum = 0;
    for (int position = first; position < end; ++position) {
      sum += F16ToFloat(Load<uint16_t>(args.KeyOfToken(slot, position) + 2 * i));
    }
    mean[i] = sum / static_cast<float>(size);
  }
  FinishSharedHead(args.norm, args.rope, true, first, dim, mean);
  auto* key = reinterpret_cast<BlockF16*>(args.KeyOfGroup(slot, first / size));
  for (int i = Lane(); i < dim; i += kWarpLanes) key[i] = KvBlockFrom<BlockF16>(mean + i);
}

struct ChooseKeysParameters {
  static constexpr char kName[] = "choose_keys";
  ChooseKeysArgs args;
  int parts;
  bool merges;
  uint64_t* standings;  // [tokens, parts, budget], if there are several parts
};

struct alignas(16) IndexShared {
  uint64_t standings[2 * kRoundGroups];  // The best so far, and then this round's.
  float queries[kMaxIndexHeads][kMaxIndexDim];
};

PLIMSOLL_DEVICE uint64_t ScoreGroup(const ChooseKeysArgs& args, const IndexShared& shared, int slot,
                                    int group) {
  const std::byte* row = args.KeyOfGroup(slot, group);
  float score = 0;
  for (int head = 0; head < args.heads; ++head) {
    float product = 0;
    for (int column = 0; column < args.tokens.width; column += 8) {
      float key[8], query[8];
      EightFloats<BlockF16>::Read(row + 2 * column).Unpack(key);
      ReadFloats(&shared.queries[head][column], query);
#pragma unroll
      for (int i = 0; i < 8; ++i) product = fmaf(key[i], query[i], product);
    }
    score += fmaxf(product, 0);
  }
  return StandingOf(score, group);
}

// A bitonic sort, highest first. The whole block takes part.
PLIMSOLL_DEVICE void SortStandings(uint64_t* standings) {
#pragma unroll 1
  for (int size = 2; size <= 2 * kRoundGroups; size *= 2) {
#pragma unroll 1
    for (int distance = size / 2; distance > 0; distance /= 2) {
      __syncthreads();
      for (int pair = Thread(); pair < kRoundGroups; pair += kIndexThreads) {
        const int i = 2 * pair - (pair & (distance - 1));
        const uint64_t first = standings[i], second = standings[i + distance];
        if ((first < second) != ((i & size) == 0)) continue;
        standings[i] = second;
        standings[i + distance] = first;
      }
    }
  }
  __syncthreads();
}

// Grid: (tokens, parts), or only tokens to merge.
PLIMSOLL_KERNEL(kIndexThreads, 1)
void ChooseKeysKernel(const ChooseKeysParameters p) {
  AwaitPriorKernel();
  const ChooseKeysArgs& args = p.args;
  const int token = static_cast<int>(blockIdx.x), part = static_cast<int>(blockIdx.y);
  const int groups = (args.batch.positions[token] + 1) / args.choice.group;
  const int slot = args.batch.slots[token], budget = args.choice.budget;
  const int parts = min(p.parts, CeilDiv(groups, kRoundGroups));
  if (slot == kPaddingSlot || groups <= budget || part >= parts || (p.merges && parts == 1)) return;

  IndexShared& shared = *SharedMemory<IndexShared>();
  const int dim = args.tokens.width;
  for (int i = Thread(); i < args.heads * dim; i += kIndexThreads) {
    shared.queries[i / dim][i % dim] = args.queries.At(token, i / dim)[i % dim];
  }
  for (int i = Thread(); i < kRoundGroups; i += kIndexThreads) shared.standings[i] = 0;
  __syncthreads();
  uint64_t* of_parts = p.standings + int64_t{token} * p.parts * budget;
  const int count = p.merges ? parts * budget : groups;
  for (int first = part * kRoundGroups; first < count;
       first += (p.merges ? 1 : parts) * kRoundGroups) {
    for (int i = Thread(); i < kRoundGroups; i += kIndexThreads) {
      shared.standings[kRoundGroups + i] = first + i >= count ? 0
                                           : p.merges         ? of_parts[first + i]
                                                      : ScoreGroup(args, shared, slot, first + i);
    }
    SortStandings(shared.standings);
  }
  for (int i = Thread(); i < budget; i += kIndexThreads) {
    if (p.merges || parts == 1) {
      args.choice.chosen[int64_t{token} * budget + i] = GroupOf(shared.standings[i]);
    } else {
      of_parts[part * budget + i] = shared.standings[i];
    }
  }
}

}  // namespace

void LaunchChooseKeys(Stream& stream, const ChooseKeysArgs& args, const Workspace& workspace) {
  const int tokens = args.batch.num_tokens;
  Launch<PoolKeysKernel>(stream, {{tokens}, kWarpLanes, sizeof(float) * kMaxIndexDim},
                         PoolKeysParameters{args});
  const int64_t parts =
      std::min<int64_t>({CeilDiv(2 * stream.limits().multiprocessors, tokens), kMostIndexParts,
                         workspace.scratch_bytes / (int64_t{8} * tokens * args.choice.budget)});
  ChooseKeysParameters p{args, std::max(1, static_cast<int>(parts)), false,
                         static_cast<uint64_t*>(workspace.scratch)};
  Launch<ChooseKeysKernel>(stream, {{tokens, p.parts}, kIndexThreads, sizeof(IndexShared)}, p);
  if (p.parts == 1) return;
  p.merges = true;
  Launch<ChooseKeysKernel>(stream, {{tokens}, kIndexThreads, sizeof(IndexShared)}, p);
}

}  // namespace plimsoll::cuda
