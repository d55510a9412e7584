// Attention over some of a row's keys, and how blocks that shared a row put theirs together.
#ifndef PLIMSOLL_KERNELS_CUDA_ATTENTION_PARTIAL_CUH_
#define PLIMSOLL_KERNELS_CUDA_ATTENTION_PARTIAL_CUH_

#include "kernels/cuda/common/kv_cache.cuh"

namespace plimsoll::cuda {

// Four dimensions of a softmax-weighted sum over some keys. Scores are in powers of two.
struct Partial {
  float4 values;  // Weighted by 2^(score - largest).
  float2 scores;  // The largest, and the sum of the weights.

  PLIMSOLL_DEVICE static Partial Empty() { return {{0, 0, 0, 0}, {kNoScore, 0}}; }

  PLIMSOLL_DEVICE void Merge(const Partial& other) {
    const float largest = fmaxf(scores.x, other.scores.x);
    const float mine = Exp2(scores.x - largest), theirs = Exp2(other.scores.x - largest);
    values = {values.x * mine + other.values.x * theirs, values.y * mine + other.values.y * theirs,
              values.z * mine + other.values.z * theirs, values.w * mine + other.values.w * theirs};
    scores = {largest, scores.y * mine + other.scores.y * theirs};
  }

  // Once it has all the keys.
  PLIMSOLL_DEVICE void Write(const AttendArgs& args, int token, int head, int dim) const {
    const float inverse = 1 / WithSink(args, head, scores.x, scores.y);
    Store(args.out + int64_t{token} * args.out_stride + (head * args.cache.head_dim + dim),
          float4{values.x * inverse, values.y * inverse, values.z * inverse, values.w * inverse});
  }
};

// Each of `blocks` whole blocks calls this when it has stored its partials. True in the last to
// arrive, which may then read the others' with LoadFromL2. The counter is zero again by then.
PLIMSOLL_DEVICE bool ArrivesLast(uint32_t* counter, int blocks, bool& shared_flag) {
  __threadfence();
  __syncthreads();
  if (Thread() == 0) {
    const auto others = static_cast<uint32_t>(blocks - 1);
    shared_flag = atomicInc(counter, others) == others;
    __threadfence();
  }
  __syncthreads();
  return shared_flag;
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_ATTENTION_PARTIAL_CUH_
