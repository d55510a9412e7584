// What each kind of block asks of the back end.
#ifndef PLIMSOLL_WORKER_COMPUTE_OPERATORS_H_
#define PLIMSOLL_WORKER_COMPUTE_OPERATORS_H_

#include "kernels/check/cases.h"
#include "worker/compute/shard_context.h"

namespace plimsoll {

// One block's work in one step, on one rank.
struct BlockCall {
  const ShardContext& context;
  const BlockLayout& layout;
  Batch batch;  // With the table of the block's kind of state.
  RmsNorm norm;
  const float* x;  // [tokens, hidden]: the residual stream, before `norm`
  float* out;      // [tokens, hidden]: this rank's part of the result. May be x.
  bool accumulate;
  int first_token = 0;  // Of the batch, within its step.

  // One of ScratchNeed::buffers.
  float* Buffer(int index) const { return context.arena.At<float>(context.layout.buffers[index]); }
};

// Queues the operator's work. The rank's slice of it is not empty.
void RunOperator(const Operator& op, const BlockCall& call);

// What RunOperator asks of the back end for a mixture.
ExpertsArgs ExpertsArgsOf(const ExpertsSpec& op, const BlockCall& call);

// Adds the kernel paths that RunOperator will take for this block.
void AddKernelUse(const BlockSpec& block, const BlockSlice& slice, const ModelSpec& model,
                  const Limits& limits, KernelUse& use);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_OPERATORS_H_
