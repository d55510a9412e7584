// The tier for a few tokens: norm, products and what follows them in one kernel.
#include "kernels/cuda/matmul/matvec.cuh"

#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/cuda/common/heads.cuh"
#include "kernels/cuda/launchers.h"

namespace plimsoll::cuda {
namespace {

// kQkv turns each pair of rows as it comes. kHeads stores them, and then finishes whole heads.
enum class Ending { kStore, kGateUp, kQkv, kHeads };

// The blocks that stage one copy of the input, and the pairs of rows that they share.
struct Team {
  int blocks;
  int first_pair, end_pair;
};

struct MatvecParameters {
  static constexpr char kName[] = "matvec";
  Input input;
  Ending ending;
  Upcoming upcoming;
  Output outputs[kMaxMatrices];
  QkvArgs qkv;
  Activation activation;
  uint32_t* counters;  // For Ending::kHeads: how many of each head's pairs are stored.
  PackedMatrix matrices[kMaxMatrices];
  // Pairs of rows are numbered through all matrices. An up matrix goes by its gate's numbers.
  int pair_ends[kMaxMatrices];
  Team teams[kMaxMatrices];
  bool needs_int8;
  float prefetch_share;  // Of each warp's first rows.
};

// The start of shared memory. Int8Tokens follow.
struct alignas(16) StepFacts {
  TokenFacts tokens;
  int positions[kMaxMatvecTokens];  // This and `pages` are for Ending::kQkv.
  int pages[kMaxMatvecTokens];
  // Copies for after the products. What the compiler derives from the parameters, it would keep in
  // registers all through them.
  Team team;
  QkvArgs qkv;  // For Ending::kHeads.
};

struct RowPair {
  int matrix;
  int2 rows;  // The same twice at the end of a matrix with an odd number.
};

PLIMSOLL_DEVICE RowPair FindRows(const MatvecParameters& p, int pair) {
  const int matrix = (pair >= p.pair_ends[0]) + (pair >= p.pair_ends[1]);
  if (matrix > 0) pair -= p.pair_ends[matrix - 1];
  if (p.ending != Ending::kQkv) {
    return {matrix, {2 * pair, min(2 * pair + 1, p.matrices[matrix].rows - 1)}};
  }
  const int head_dim = p.qkv.cache.head_dim;
  const int head = pair / (head_dim / 2), pair_in_head = pair % (head_dim / 2);
  const int2 dims = DimsOfPair(p.qkv, pair_in_head);
  return {matrix, {head * head_dim + dims.x, head * head_dim + dims.y}};
}

// Called by the lane that holds the token's values.
PLIMSOLL_DEVICE void WriteRows(const MatvecParameters& p, const RowPair& pair, int token,
                               const StepFacts& facts, float2 values) {
  if (p.ending == Ending::kQkv) {
    const int position = facts.positions[Lane()];
    // Found again, because no register is free to keep them.
    const int head = pair.rows.x / p.qkv.cache.head_dim, first_row = head * p.qkv.cache.head_dim;
    const int2 dims{pair.rows.x - first_row, pair.rows.y - first_row};
    values = ApplyRope(p.qkv, pair.matrix, PairOfDim(p.qkv, dims.x), position, values);
    if (pair.matrix != kQueryPart) {
      ForType<BlockF16, BlockBF16>(p.qkv.cache.type, [&](auto tag) {
        using Block = typename decltype(tag)::Block;
        const KvStrip<Block> strip(p.qkv.cache, facts.pages[Lane()], SideOf(pair.matrix), head);
        strip.Write(position, dims.x, KvBlockFrom<Block>(&values.x));
        strip.Write(position, dims.y, KvBlockFrom<Block>(&values.y));
      });
      return;
    }
  }
  WriteOutput(p.outputs[pair.matrix], token, pair.rows.x, values.x);
  if (pair.rows.y != pair.rows.x) WriteOutput(p.outputs[pair.matrix], token, pair.rows.y, values.y);
}

PLIMSOLL_DEVICE int FirstPairOfWarp(const Team& team) {
  return team.first_pair + Warp() * team.blocks + static_cast<int>(blockIdx.x);
}

// For a warp that has stored its pairs of one token. A head's pairs belong to many warps, and the
// last of them to get here finishes it.
PLIMSOLL_DEVICE void FinishLastHeads(const QkvArgs& args, const Team& team, uint32_t* counters) {
  const int stride = static_cast<int>(blockDim.x) / kWarpLanes * team.blocks;
  const int head_dim = args.cache.head_dim;
  __threadfence();
  __syncwarp();
#pragma unroll 1
  for (int first = FirstPairOfWarp(team); first < team.end_pair; first += kWarpLanes * stride) {
    const int pair = first + Lane() * stride, own_head = pair / (head_dim / 2);
    // The counter wraps to zero as the last pair arrives.
    const auto others = static_cast<uint32_t>(head_dim / 2 - 1);
    bool is_last = pair < team.end_pair && atomicInc(counters + own_head, others) == others;
    for (;;) {
      const auto number =
          static_cast<int>(WarpReduce(static_cast<float>(is_last ? own_head : -1), Larger{}));
      if (number < 0) break;
      is_last &= own_head != number;
      __threadfence();
      __syncwarp();
      const Head head = FindHead(args, number);
      float* values = head.part == kQueryPart ? args.queries
                      : head.part == kKeyPart ? args.keys
                                              : args.values;
      values += head.index * head_dim;
      FinishHead(args, 0, head, values, [&](int2 dims) {
        return float2{LoadFromL2<float>(values + dims.x), LoadFromL2<float>(values + dims.y)};
      });
    }
  }
}

// Grid: (the largest team, tokens / kTokens, copies of the input).
template <int kTokens>
PLIMSOLL_MATVEC_KERNEL void MatvecKernel(const MatvecParameters p) {
  const int block = static_cast<int>(blockIdx.x), copy = static_cast<int>(blockIdx.z);
  const Team& team = p.teams[copy];
  if (block >= team.blocks) return AwaitPriorKernel();
  const int warps = static_cast<int>(blockDim.x) / kWarpLanes;
  const int first_pair = FirstPairOfWarp(team);
  if (first_pair < team.end_pair) {
    const RowPair pair = FindRows(p, first_pair);
    PrefetchRows(p.matrices[pair.matrix], 0, pair.rows, p.prefetch_share);
  }
  AwaitPriorKernel();

  StepFacts& facts = *SharedMemory<StepFacts>();
  const Int8Tokens int8_tokens(&facts + 1, kTokens, p.input.columns);
  const int first_token = static_cast<int>(blockIdx.y) * kTokens;
  StageTokens<kTokens>(p.input, copy, first_token, p.needs_int8, facts.tokens, int8_tokens);
  if (p.ending == Ending::kQkv && Thread() < kTokens) {
    const int token = min(first_token + Thread(), p.input.tokens - 1);
    const int position = p.qkv.batch.positions[token];
    facts.positions[Thread()] = position;
    facts.pages[Thread()] = PageOf(p.qkv.batch, p.qkv.batch.slots[token], position);
  }
  if (Thread() == 0) facts.team = team;
  if (kTokens == 1 && p.ending == Ending::kHeads && Thread() == 0) facts.qkv = p.qkv;
  __syncthreads();
  const float norm_factor = StagedNormFactor<kTokens>(p.input, facts.tokens);

  const int passes = p.ending == Ending::kGateUp ? 2 : 1;
#pragma unroll 1
  for (int index = first_pair; index < team.end_pair; index += warps * team.blocks) {
    const RowPair pair = FindRows(p, index);
    float2 values{0, 0};
#pragma unroll 1
    for (int pass = 0; pass < passes; ++pass) {
      const float2 next =
          MultiplyRows<kTokens>(p.input, p.matrices[pair.matrix + pass], pair.rows, OwnColumns{},
                                facts.tokens, int8_tokens, norm_factor);
      values = pass == 0 ? next
                         : float2{Gated(p.activation, values.x, next.x),
                                  Gated(p.activation, values.y, next.y)};
    }
    if (Lane() < kTokens && first_token + Lane() < p.input.tokens) {
      WriteRows(p, pair, first_token + Lane(), facts, values);
    }
  }
  if (blockIdx.y == gridDim.y - 1 && facts.team.first_pair == 0) {
    PrefetchWhenDone(p.upcoming, 0, facts.team.blocks);
  }
  if constexpr (kTokens == 1) {
    if (p.ending == Ending::kHeads) FinishLastHeads(facts.qkv, facts.team, p.counters);
  }
}

int SharedBytes(int tokens, int columns, bool needs_int8) {
  return static_cast<int>(sizeof(StepFacts)) +
         (needs_int8 ? Int8Tokens::Bytes(tokens, columns) : 0);
}

// Divides `blocks` among the copies of the input by their rows.
Grid FormTeams(MatvecParameters& p, int blocks) {
  const int pairs = p.pair_ends[kMaxMatrices - 1];
  p.teams[0] = {blocks, 0, pairs};
  if (!p.input.per_matrix) return {blocks};
  Grid grid;
  for (int i = 0, first = 0; first < pairs; first = p.pair_ends[i++]) {
    const auto share = static_cast<int>(int64_t{p.pair_ends[i] - first} * blocks / pairs);
    p.teams[i] = {std::max(share, 1), first, p.pair_ends[i]};
    grid = {std::max(grid.x, share), 1, i + 1};
  }
  return grid;
}

template <int kTokens>
void LaunchWithTokens(Stream& stream, MatvecParameters& p) {
  const DeviceLimits& limits = stream.limits();
  const int shared_bytes = SharedBytes(kTokens, p.input.columns, p.needs_int8);
  const int threads = MatvecThreads(limits.architecture), warps = threads / kWarpLanes;
  const int blocks = std::min(MatvecBlocks(limits), CeilDiv(p.pair_ends[kMaxMatrices - 1], warps));
  p.prefetch_share = PrefetchShare(limits, p.matrices[0].type, p.input.columns, warps * blocks);
  Grid grid = FormTeams(p, blocks);
  grid.y = CeilDiv(p.input.tokens, kTokens);
  Launch<MatvecKernel<kTokens>>(stream, {grid, threads, shared_bytes}, p);
}

// `p` comes with its input, its ending and where that writes.
void LaunchOver(Stream& stream, std::span<const Matrix> matrices, MatvecParameters p) {
  const size_t numbered = p.ending == Ending::kGateUp ? 1 : matrices.size();
  int pairs = 0;
  for (size_t i = 0; i < kMaxMatrices; ++i) {
    if (i < matrices.size()) p.matrices[i] = ViewPlanes(matrices[i]);
    if (i < numbered) pairs += CeilDiv(matrices[i].rows, 2);
    p.pair_ends[i] = pairs;
  }
  p.needs_int8 = NeedsInt8(matrices);
  switch (MatvecTokensPerPass(stream.limits(), p.input, matrices)) {
    case 4:
      return LaunchWithTokens<4>(stream, p);
    case 2:
      return LaunchWithTokens<2>(stream, p);
    default:
      return LaunchWithTokens<1>(stream, p);
  }
}

}  // namespace

int MatvecTokensPerPass(const DeviceLimits& limits, const Input& input,
                        std::span<const Matrix> matrices) {
  int tokens = input.tokens > 2 ? kMaxMatvecTokens : input.tokens;
  while (SharedBytes(tokens, input.columns, NeedsInt8(matrices)) > limits.shared_bytes_per_block) {
    tokens /= 2;
  }
  return tokens;
}

void LaunchMatvec(Stream& stream, const Input& input, std::span<const Matrix> matrices,
                  std::span<const Output> outputs, const Upcoming& upcoming) {
  MatvecParameters p{input, Ending::kStore, upcoming};
  std::copy(outputs.begin(), outputs.end(), p.outputs);
  LaunchOver(stream, matrices, p);
}

void LaunchMatvecGateUp(Stream& stream, const Input& input, const GateUpArgs& args,
                        const Upcoming& upcoming) {
  const Matrix matrices[] = {args.gate, args.up};
  LaunchOver(stream, matrices,
             {input, Ending::kGateUp, upcoming, {{args.out, args.gate.rows}}, {}, args.activation});
}

void LaunchMatvecQkv(Stream& stream, const Input& input, const QkvArgs& args,
                     const Upcoming& upcoming) {
  const Matrix matrices[] = {args.query, args.key, args.value};
  LaunchOver(stream, matrices,
             {input, Ending::kQkv, upcoming, {{args.queries, args.query.rows}}, args});
}

void LaunchMatvecHeads(Stream& stream, const Input& input, const QkvArgs& args,
                       const Workspace& workspace) {
  const Matrix matrices[] = {args.query, args.key, args.value};
  LaunchOver(stream, std::span(matrices, args.cache.kv_heads > 0 ? 3 : 1),
             {.input = input,
              .ending = Ending::kHeads,
              .upcoming = workspace.upcoming,
              .outputs = {{args.queries}, {args.keys}, {args.values}},
              .qkv = args,
              .counters = workspace.counters});
}

}  // namespace plimsoll::cuda
