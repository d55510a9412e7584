// From a token's scores to its experts.
#ifndef PLIMSOLL_KERNELS_CUDA_EXPERTS_ROUTING_CUH_
#define PLIMSOLL_KERNELS_CUDA_EXPERTS_ROUTING_CUH_

#include "kernels/cuda/common/kernel.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/sigmoid_routing.h"

namespace plimsoll::cuda {

// As in ExpertsArgs.
struct ChoiceRule {
  int experts;
  int active;
  bool renormalises;
  Range held;
  const float* expert_scales;
  RoutingRule routing;
  const float* choice_bias;
};

inline ChoiceRule RuleOf(const ExpertsArgs& args) {
  return {args.experts,       args.active,  args.renormalises, args.held,
          args.expert_scales, args.routing, args.choice_bias};
}

// In shared memory.
struct alignas(16) Ballot {
  float scores[kMaxExperts];
  Choice choices[kMaxActiveExperts];
  float groups[kMaxExpertGroups];
};

// Takes the experts of all but the best groups off the ballot. The whole block takes part.
PLIMSOLL_DEVICE void KeepBestGroups(const ChoiceRule& rule, Ballot& ballot) {
  const int groups = rule.routing.groups, size = rule.experts / groups, group = Thread();
  if (group < groups) ballot.groups[group] = MeritOfGroup(&ballot.scores[group * size], size);
  __syncthreads();
  if (group < groups && PlaceAmong(ballot.groups, groups, group) >= rule.routing.kept_groups) {
    for (int i = 0; i < size; ++i) ballot.scores[group * size + i] = -INFINITY;
  }
  __syncthreads();
}

// Fills in the ballot, from `scores` on the device. The whole block takes part, and may then read
// it.
PLIMSOLL_DEVICE void ChooseExperts(const ChoiceRule& rule, const float* scores, Ballot& ballot) {
  const int threads = static_cast<int>(blockDim.x);
  // With no NaN among the scores each rank goes to one expert. An infinity spoils the weights too.
  for (int expert = Thread(); expert < rule.experts; expert += threads) {
    const float score = scores[expert];
    ballot.scores[expert] = rule.routing.is_sigmoid ? MeritOf(score, rule.choice_bias, expert)
                            : score == score        ? score
                                                    : INFINITY;
  }
  __syncthreads();
  if (rule.routing.kept_groups < rule.routing.groups) KeepBestGroups(rule, ballot);
  for (int expert = Thread(); expert < rule.experts; expert += threads) {
    const float mine = ballot.scores[expert];
    int rank = 0;
#pragma unroll 8
    for (int other = 0; other < rule.experts; ++other) {
      rank += other < expert ? ballot.scores[other] >= mine : ballot.scores[other] > mine;
    }
    if (rank < rule.active) ballot.choices[rank].expert = expert;
  }
  __syncthreads();
  if (Warp() == 0) {
    const float top = ballot.scores[ballot.choices[0].expert];
    const bool has_choice = Lane() < rule.active;
    const int chosen = has_choice ? ballot.choices[Lane()].expert : -1;
    const bool is_sigmoid = rule.routing.is_sigmoid;
    const float mine = !has_choice  ? 0
                       : is_sigmoid ? RoutingSigmoid(scores[chosen])
                                    : expf(ballot.scores[chosen] - top);
    // A stable partition: the held choices, then the others.
    const auto is_held = [&](int expert) {
      return expert >= rule.held.begin && expert < rule.held.end;
    };
    int place = 0;
    for (int rank = 0; rank < rule.active; ++rank) {
      const bool is_other_held = is_held(ballot.choices[rank].expert);
      place += is_other_held == is_held(chosen) ? rank < Lane() : is_other_held;
    }
    float total = rule.renormalises ? mine : 0;
    if (!rule.renormalises && !is_sigmoid) {
      for (int expert = Lane(); expert < rule.experts; expert += kWarpLanes) {
        total += expf(ballot.scores[expert] - top);
      }
    }
    total = WarpReduce(total, Plus{});
    if (is_sigmoid)
      total = (rule.renormalises ? total + kLeastSigmoidTotal : 1) / rule.routing.scale;
    __syncwarp();
    if (has_choice) {
      const float scale = rule.expert_scales != nullptr ? rule.expert_scales[chosen] : 1;
      ballot.choices[place] = {is_held(chosen) ? chosen - rule.held.begin : -1,
                               mine / total * scale};
    }
  }
  __syncthreads();
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_EXPERTS_ROUTING_CUH_
