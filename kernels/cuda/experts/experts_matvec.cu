// Experts for a few tokens, each by itself, in two launches of one kernel.
//
// In the first, every block chooses the token's experts for itself, and the warps share the rows of
// all their gates and ups. In the second, the chosen down projections stand side by side as one
// wide matrix. So narrow experts still fill a warp, and the sum over experts is a plain dot
// product.
#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "kernels/cuda/experts/routing.cuh"
#include "kernels/cuda/matmul/matvec.cuh"

namespace plimsoll::cuda {
namespace {

struct ByTokenParameters {
  static constexpr char kName[] = "experts_matvec";
  bool is_gate_up;
  Input input;
  Output out;
  ChoiceRule rule;
  Routing routing;
  // For the first launch, the first expert's down projection: it fetches the chosen ones'.
  Upcoming upcoming;
  int64_t upcoming_stride_bytes;
  Activation activation;
  Clamping clamping;
  PackedMatrix matrices[2];  // Without their biases.
  const float* biases[2];    // [experts, rows]
  int64_t strides_bytes[2];
  float inverse_columns;  // Of the matrices.
  bool needs_int8;
  float prefetch_share;
};

// The start of shared memory. Int8Tokens follow.
struct alignas(16) ExpertFacts {
  Ballot ballot;
  TokenFacts token;
};

// The `Columns` of the experts that `choices` names, side by side.
struct ChosenColumns {
  static constexpr bool kCostly = true;

  const Choice* choices;
  int64_t stride_bytes;
  int columns;  // Of each.
  float inverse_columns;
  int total_columns;

  PLIMSOLL_DEVICE int Count(const PackedMatrix& /*matrix*/) const { return total_columns; }
  template <int kPieceColumns>
  PLIMSOLL_DEVICE ColumnPlace Find(int piece) const {
    // Columns come in eights, so the middle of one is further from an edge than a float errs.
    const auto rank =
        static_cast<int>(static_cast<float>(piece * kPieceColumns + 4) * inverse_columns);
    return {choices[rank].expert * stride_bytes, piece - rank * (columns / kPieceColumns)};
  }
};

// The first launch leaves the token's choices on the device, for the second. If they were
// given, there are no scores, and they are there already.
PLIMSOLL_DEVICE void FindChoices(const ByTokenParameters& p, int token, Ballot& ballot) {
  Choice* kept = p.routing.choices + token * p.rule.active;
  if (p.is_gate_up && p.routing.scores != nullptr) {
    ChooseExperts(p.rule, p.routing.scores + token * p.rule.experts, ballot);
    if (blockIdx.x == 0 && Thread() < p.rule.active) kept[Thread()] = ballot.choices[Thread()];
  } else {
    if (Thread() < p.rule.active) ballot.choices[Thread()] = kept[Thread()];
    __syncthreads();
  }
}

// Grid: (any, tokens). Pairs of rows are numbered through the gates of all ranks.
PLIMSOLL_MATVEC_KERNEL
void ByTokenKernel(const ByTokenParameters p) {
  AwaitPriorKernel();
  const int token = static_cast<int>(blockIdx.y);
  ExpertFacts& facts = *SharedMemory<ExpertFacts>();
  FindChoices(p, token, facts.ballot);
  const Choice* choices = facts.ballot.choices;

  int held = 0;
  for (int rank = 0; rank < p.rule.active; ++rank) held += choices[rank].expert >= 0;
  // The token's own row, which for the down projections ends with the last expert that is held.
  const Input input{p.input.x + int64_t{token} * p.input.columns, nullptr, 1,
                    p.is_gate_up ? p.input.columns : held * p.matrices[0].columns, p.input.norm};

  const int pairs_each = p.matrices[0].rows / 2;
  const int pairs = p.is_gate_up ? held * pairs_each : pairs_each;
  const auto rows_of = [&](int pair) {
    return int2{pair % pairs_each * 2, pair % pairs_each * 2 + 1};
  };
  const int blocks = static_cast<int>(gridDim.x);
  const int first_pair = Warp() * blocks + static_cast<int>(blockIdx.x);
  if (first_pair < pairs) {
#pragma unroll 1
    for (int i = 0; i < (p.is_gate_up ? 1 : held); ++i) {
      PrefetchRows(p.matrices[0], choices[first_pair / pairs_each + i].expert * p.strides_bytes[0],
                   rows_of(first_pair), p.prefetch_share);
    }
  }

  const Int8Tokens int8_token(&facts + 1, 1, input.columns);
  StageTokens<1>(input, 0, 0, p.needs_int8, facts.token, int8_token);
  __syncthreads();
  const float norm_factor = StagedNormFactor<1>(input, facts.token);

#pragma unroll 1
  for (int pair = first_pair; pair < pairs;
       pair += static_cast<int>(blockDim.x) / kWarpLanes * blocks) {
    const Choice* choice = choices + pair / pairs_each;
    float2 values{0, 0};
#pragma unroll 1
    for (int pass = 0; pass < (p.is_gate_up ? 2 : 1); ++pass) {
      const ChosenColumns columns{choice, p.strides_bytes[pass], p.matrices[0].columns,
                                  p.inverse_columns, input.columns};
      float2 next = MultiplyRows<1>(input, p.matrices[pass], rows_of(pair), columns, facts.token,
                                    int8_token, norm_factor);
      if (const float* bias = p.biases[pass]) {
        for (int i = 0; i < (p.is_gate_up ? 1 : held); ++i) {
          const float* own = bias + choice[i].expert * p.matrices[0].rows + rows_of(pair).x;
          const float weight = p.is_gate_up ? 1 : choice[i].weight;
          next = {next.x + weight * own[0], next.y + weight * own[1]};
        }
      }
      // The expert's weight goes into the down projection's input.
      values = pass == 0
                   ? next
                   : float2{Gated(p.activation, p.clamping, values.x, next.x) * choice->weight,
                            Gated(p.activation, p.clamping, values.y, next.y) * choice->weight};
    }
    if (Lane() == 0) {
      WriteOutput(p.out, token, 2 * pair, values.x);
      WriteOutput(p.out, token, 2 * pair + 1, values.y);
    }
  }
  if (!p.is_gate_up && token > 0) return;
#pragma unroll 1
  for (int i = 0; i < (p.is_gate_up ? held : 1); ++i) {
    PrefetchWhenDone(p.upcoming, choices[i].expert * p.upcoming_stride_bytes, blocks);
  }
}

int SharedBytes(std::span<const Matrix> matrices, int columns) {
  return static_cast<int>(sizeof(ExpertFacts)) +
         (NeedsInt8(matrices) ? Int8Tokens::Bytes(1, columns) : 0);
}

// `p` comes with its input, its output and the routing.
void LaunchOver(Stream& stream, const MatrixStack& first, const MatrixStack& second,
                ByTokenParameters p) {
  const DeviceLimits& limits = stream.limits();
  const Matrix matrices[] = {first.first, second.first};
  p.matrices[0] = ViewPlanes(first.first);
  p.matrices[1] = ViewPlanes(second.first);
  for (int i = 0; i < 2; ++i) p.biases[i] = std::exchange(p.matrices[i].bias, nullptr);
  p.strides_bytes[0] = first.stride_bytes;
  p.strides_bytes[1] = second.stride_bytes;
  p.inverse_columns = 1 / static_cast<float>(first.first.columns);
  p.needs_int8 = NeedsInt8(matrices);

  const int threads = MatvecThreads(limits.architecture), pairs = p.out.stride / 2;
  // All tokens' blocks run at once. Each may get fewer pairs than it has warps: a multiprocessor
  // that is left out takes its share of the memory's bandwidth with it.
  const int blocks = std::clamp(MatvecBlocks(limits) / p.input.tokens, 1, pairs);
  const int busy_warps = std::min(pairs, blocks * threads / kWarpLanes) * p.input.tokens;
  p.prefetch_share = PrefetchShare(limits, first.first.type, p.input.columns, busy_warps);
  Launch<ByTokenKernel>(
      stream, {{blocks, p.input.tokens}, threads, SharedBytes(matrices, p.input.columns)}, p);
}

}  // namespace

bool CanRunExpertsByToken(const DeviceLimits& limits, const ExpertsArgs& args) {
  const Matrix gate_and_up[] = {args.gate.first, args.up.first};
  const Matrix& down = args.down.first;
  return std::max(SharedBytes(gate_and_up, down.rows),
                  SharedBytes({&down, 1}, args.active * down.columns)) <=
         limits.shared_bytes_per_block;
}

void LaunchExpertsByToken(Stream& stream, const ExpertsArgs& args, const Workspace& workspace) {
  const int hidden = args.down.first.rows, width = args.active * args.down.first.columns;
  const ChoiceRule rule = RuleOf(args);
  const Upcoming downs =
      FirstRowsOf(stream.limits(), args.down.first, args.num_tokens * args.active);
  LaunchOver(stream, args.gate, args.up,
             {true,
              {args.x, nullptr, args.num_tokens, hidden, args.norm},
              {workspace.products, width},
              rule,
              workspace.routing,
              downs,
              args.down.stride_bytes,
              args.activation,
              args.clamping});
  LaunchOver(stream, args.down, args.down,
             {false,
              {workspace.products, nullptr, args.num_tokens, width},
              {args.out, hidden, args.accumulate},
              rule,
              workspace.routing,
              workspace.upcoming});
}

}  // namespace plimsoll::cuda
