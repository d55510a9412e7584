// Takes choices that were made before the operation, in place of routing.
#include "base/arithmetic.h"
#include "kernels/cuda/common/kernel.cuh"
#include "kernels/cuda/launchers.h"

namespace plimsoll::cuda {
namespace {

constexpr int kTakeThreads = 128;

struct TakeParameters {
  static constexpr char kName[] = "take_choices";
  const Choice* given;
  Choice* choices;
  int tokens;
  int active;
  Range held;
};

// A thread for each token. As routing does, it puts the experts that are held first.
PLIMSOLL_KERNEL(kTakeThreads, 1)
void TakeChoicesKernel(const TakeParameters p) {
  AwaitPriorKernel();
  const int token = static_cast<int>(blockIdx.x) * kTakeThreads + Thread();
  if (token >= p.tokens) return;
  int front = token * p.active, back = front + p.active;
  for (int rank = 0; rank < p.active; ++rank) {
    const Choice choice = p.given[token * p.active + rank];
    const bool is_held = choice.expert >= p.held.begin && choice.expert < p.held.end;
    p.choices[is_held ? front++ : --back] = {is_held ? choice.expert - p.held.begin : -1,
                                             choice.weight};
  }
}

}  // namespace

void LaunchTakeChoices(Stream& stream, const ExpertsArgs& args, const Routing& routing) {
  Launch<TakeChoicesKernel>(
      stream, {{CeilDiv(args.num_tokens, kTakeThreads)}, kTakeThreads},
      TakeParameters{args.given, routing.choices, args.num_tokens, args.active, args.held});
}

}  // namespace plimsoll::cuda
