// From a token's scores to its experts.
#ifndef PLIMSOLL_KERNELS_CUDA_EXPERTS_ROUTING_CUH_
#define PLIMSOLL_KERNELS_CUDA_EXPERTS_ROUTING_CUH_

#include "kernels/cuda/common/kernel.cuh"
#include "kernels/cuda/launchers.h"

namespace plimsoll::cuda {

// As in ExpertsArgs.
struct ChoiceRule {
  int experts;
  int active;
  bool renormalises;
  Range held;
  const float* expert_scales;
};

inline ChoiceRule RuleOf(const ExpertsArgs& args) {
  return {args.experts, args.active, args.renormalises, args.held, args.expert_scales};
}

// In shared memory.
struct alignas(16) Ballot {
  float scores[kMaxExperts];
  Choice choices[kMaxActiveExperts];
};

// Fills in the ballot, from `scores` on the device. The whole block takes part, and may then read
// it.
PLIMSOLL_DEVICE void ChooseExperts(const ChoiceRule& rule, const float* scores, Ballot& ballot) {
  const int threads = static_cast<int>(blockDim.x);
  // With no NaN among the scores each rank goes to one expert. An infinity spoils the weights too.
  for (int expert = Thread(); expert < rule.experts; expert += threads) {
    const float score = scores[expert];
    ballot.scores[expert] = score == score ? score : INFINITY;
  }
  __syncthreads();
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
    const float mine = has_choice ? expf(ballot.scores[chosen] - top) : 0;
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
    if (!rule.renormalises) {
      for (int expert = Lane(); expert < rule.experts; expert += kWarpLanes) {
        total += expf(ballot.scores[expert] - top);
      }
    }
    total = WarpReduce(total, Plus{});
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
