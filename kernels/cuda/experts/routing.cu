// Scores the experts for each token, and groups a batch's choices by expert.
#include "kernels/cuda/experts/routing.cuh"

#include <bit>

#include "base/arithmetic.h"
#include "kernels/cuda/common/activations.cuh"
#include "kernels/cuda/footprint.h"

namespace plimsoll::cuda {
namespace {

static_assert(sizeof(Choice) == 8 && sizeof(ExpertTile) == 12, "as LayOutWorkspace counts them");

constexpr int kScoreWarps = 8;
constexpr int kScoreThreads = kScoreWarps * kWarpLanes;
constexpr int kMaxTokensScoredAlone = 8;

struct ScoreParameters {
  static constexpr char kName[] = "score_experts";
  Input input;
  const float* router;
  int experts;
  float* scores;
  float scale;
  const float* bias;
};

// Each warp's sums. After a token's products comes the sum of its squares.
template <int kTokens, int kExperts>
using WarpSums = float[kScoreWarps][kTokens][kExperts + 1];

// Grid: (tokens / kTokens, experts / kExperts); past their ends the last is repeated. The threads
// share the columns in the same way, and round in the same places, whatever the two sizes are.
template <int kTokens, int kExperts>
PLIMSOLL_KERNEL(kScoreThreads, 1)
void ScoreKernel(const ScoreParameters p) {
  const int first_token = static_cast<int>(blockIdx.x) * kTokens;
  const int first_expert = static_cast<int>(blockIdx.y) * kExperts;
  const auto router_at = [&](int i, int column) {
    return p.router + int64_t{min(first_expert + i, p.experts - 1)} * p.input.columns + column;
  };
  if (blockIdx.x == 0) {
    for (int column = 16 * Thread(); column < p.input.columns; column += 16 * kScoreThreads) {
#pragma unroll
      for (int i = 0; i < kExperts; ++i) PrefetchToL2(router_at(i, column));
    }
  }
  AwaitPriorKernel();

  float sums[kTokens][kExperts + 1] = {};
  for (int column = 8 * Thread(); column < p.input.columns; column += 8 * kScoreThreads) {
    float gain[8], weights[kExperts][8];
    ReadGain(p.input, column, gain);
#pragma unroll
    for (int i = 0; i < kExperts; ++i) ReadFloats(router_at(i, column), weights[i]);
#pragma unroll
    for (int token = 0; token < kTokens; ++token) {
      float x[8];
      ReadInput(p.input, min(first_token + token, p.input.tokens - 1), column, x);
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        sums[token][kExperts] = fmaf(x[j], x[j], sums[token][kExperts]);
#pragma unroll
        for (int i = 0; i < kExperts; ++i)
          sums[token][i] = fmaf(x[j] * gain[j], weights[i][j], sums[token][i]);
      }
    }
  }

  auto& shared = *SharedMemory<WarpSums<kTokens, kExperts>>();
#pragma unroll
  for (int token = 0; token < kTokens; ++token) {
#pragma unroll
    for (int i = 0; i <= kExperts; ++i) {
      const float sum = WarpReduce(sums[token][i], Plus{});
      if (Lane() == 0) shared[Warp()][token][i] = sum;
    }
  }
  __syncthreads();
  const int token = Thread() / kExperts, i = Thread() % kExperts;
  if (token >= kTokens || first_token + token >= p.input.tokens || first_expert + i >= p.experts)
    return;
  float product = 0, squares = 0;
#pragma unroll
  for (int warp = 0; warp < kScoreWarps; ++warp) {
    product += shared[warp][token][i];
    squares += shared[warp][token][kExperts];
  }
  // Not rsqrtf, whose last bit may differ between the cards of a group.
  const float size =
      p.input.norm.gain == nullptr
          ? 1
          : sqrtf(squares / static_cast<float>(p.input.columns) + p.input.norm.epsilon);
  p.scores[int64_t{first_token + token} * p.experts + first_expert + i] =
      fmaf(product / size, p.scale, p.bias != nullptr ? p.bias[first_expert + i] : 0);
}

template <int kTokens, int kExperts>
void Score(Stream& stream, const ScoreParameters& p) {
  const Grid blocks{CeilDiv(p.input.tokens, kTokens), CeilDiv(p.experts, kExperts)};
  Launch<ScoreKernel<kTokens, kExperts>>(
      stream, {blocks, kScoreThreads, sizeof(WarpSums<kTokens, kExperts>)}, p);
}

struct ChooseParameters {
  static constexpr char kName[] = "choose_experts";
  ChoiceRule rule;
  Routing routing;
};

constexpr int kChooseThreads = 128;

// A block for each token.
PLIMSOLL_KERNEL(kChooseThreads, 1)
void ChooseKernel(const ChooseParameters p) {
  AwaitPriorKernel();
  Ballot& ballot = *SharedMemory<Ballot>();
  const int64_t token = blockIdx.x;
  ChooseExperts(p.rule, p.routing.scores + token * p.rule.experts, ballot);
  if (Thread() < p.rule.active)
    p.routing.choices[token * p.rule.active + Thread()] = ballot.choices[Thread()];
}

struct GroupParameters {
  static constexpr char kName[] = "group_choices";
  Routing routing;
  int choices;
  int experts;
  int tile_bits;  // A tile has 2^tile_bits places.
  int tiles;
};

struct Tally {
  uint32_t counts[kMaxExperts];
  uint32_t next_places[kMaxExperts];
};

// A counting sort in one block, with a thread for each expert. The order of one expert's choices
// varies from run to run, and no result depends on it.
PLIMSOLL_KERNEL(kMaxExperts, 1)
void GroupKernel(const GroupParameters p) {
  AwaitPriorKernel();
  Tally& tally = *SharedMemory<Tally>();
  tally.counts[Thread()] = 0;
  for (int tile = Thread(); tile < p.tiles; tile += kMaxExperts) p.routing.tiles[tile] = {0, 0, 0};
  __syncthreads();
  for (int choice = Thread(); choice < p.choices; choice += kMaxExperts) {
    const int expert = p.routing.choices[choice].expert;
    if (expert >= 0) atomicAdd(&tally.counts[expert], 1u);
  }
  __syncthreads();
  if (const int expert = Thread(); expert < p.experts) {
    uint32_t first = 0, tile = 0;
    for (int other = 0; other < expert; ++other) {
      first += tally.counts[other];
      tile += (tally.counts[other] + (1u << p.tile_bits) - 1) >> p.tile_bits;
    }
    tally.next_places[expert] = first;
    const int count = static_cast<int>(tally.counts[expert]), size = 1 << p.tile_bits;
    for (int done = 0; done < count; done += size) {
      p.routing.tiles[tile++] = {expert, static_cast<int>(first) + done, min(size, count - done)};
    }
  }
  __syncthreads();
  for (int choice = Thread(); choice < p.choices; choice += kMaxExperts) {
    const int expert = p.routing.choices[choice].expert;
    if (expert >= 0) p.routing.order[atomicAdd(&tally.next_places[expert], 1u)] = choice;
  }
}

}  // namespace

void LaunchScoreExperts(Stream& stream, const ExpertsArgs& args, const Routing& routing) {
  const RmsNorm norm{args.router_gain != nullptr ? args.router_gain : args.norm.gain,
                     args.norm.epsilon};
  const ScoreParameters p{{args.x, nullptr, args.num_tokens, args.gate.first.columns, norm},
                          args.router,
                          args.experts,
                          routing.scores,
                          args.router_scale,
                          args.router_bias};
  if (args.num_tokens <= kMaxTokensScoredAlone) return Score<1, 4>(stream, p);
  Score<8, 8>(stream, p);
}

void LaunchChooseExperts(Stream& stream, const ExpertsArgs& args, const Routing& routing) {
  Launch<ChooseKernel>(stream, {{args.num_tokens}, kChooseThreads, sizeof(Ballot)},
                       ChooseParameters{RuleOf(args), routing});
}

void LaunchGroupChoices(Stream& stream, const ExpertsArgs& args, int tile_size,
                        const Routing& routing) {
  if (args.given == nullptr) LaunchChooseExperts(stream, args, routing);
  const int choices = args.num_tokens * args.active;
  const auto tiles = static_cast<int>(MostExpertTiles(choices, args.experts, tile_size));
  Launch<GroupKernel>(stream, {{}, kMaxExperts, sizeof(Tally)},
                      GroupParameters{routing, choices, args.experts,
                                      std::countr_zero(static_cast<uint32_t>(tile_size)), tiles});
}

}  // namespace plimsoll::cuda
