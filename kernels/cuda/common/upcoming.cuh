// Fetching a later kernel's first weights into the L2 cache, so that the memory is not idle between
// two kernels. It needs no dependent launch, which GeForce cards before sm_120 lack.
#ifndef PLIMSOLL_KERNELS_CUDA_COMMON_UPCOMING_CUH_
#define PLIMSOLL_KERNELS_CUDA_COMMON_UPCOMING_CUH_

#include "kernels/cuda/common/kernel.cuh"
#include "kernels/cuda/launchers.h"

namespace plimsoll::cuda {

inline constexpr int kPrefetchBytes = 64;  // What one prefetch is counted on to bring.

// This is number `thread` of the `threads` that share the work.
PLIMSOLL_DEVICE void PrefetchUpcoming(const Upcoming& upcoming, int64_t shift_bytes, int thread,
                                      int threads) {
#pragma unroll
  for (int plane = 0; plane < Upcoming::kPlanes; ++plane) {
#pragma unroll 1
    for (int offset = thread * kPrefetchBytes; offset < upcoming.bytes[plane];
         offset += threads * kPrefetchBytes) {
      PrefetchToL2(upcoming.starts[plane] + shift_bytes + offset);
    }
  }
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_COMMON_UPCOMING_CUH_
