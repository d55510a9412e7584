// A model of a CUDA thread block, on which the kernels' own source runs on the host.
//
// Each thread is a fiber. A warp runs on until it reaches a barrier, and a lane until it reaches a
// warp-wide instruction. Successive launches take blocks, warps and lanes in opposite orders, so a
// missing barrier tends to read the NaNs that shared memory starts with. A kernel that breaks a
// rule aborts the process with its name. The model says nothing about speed or about memory
// ordering.
#ifndef PLIMSOLL_TESTS_KERNELS_CUDA_BLOCK_MODEL_H_
#define PLIMSOLL_TESTS_KERNELS_CUDA_BLOCK_MODEL_H_

#include <cstddef>

#include "kernels/cuda/stream.h"

namespace plimsoll::cuda::model {

struct Index {
  unsigned x = 0, y = 0, z = 0;
};

// What Kernel::entry points to.
using Entry = void (*)(const void* parameters);

// Runs the whole grid on the calling thread. To plant a fault, leave out `lost_block`.
void RunGrid(const DeviceLimits& limits, const Kernel& kernel, const LaunchShape& shape,
             const void* parameters, int lost_block = -1);

// The rest is for the kernel that is running.

[[noreturn]] void Fail(const char* problem);
const DeviceLimits& Limits();
// Fails if the launch gave the block fewer than `bytes`.
void* Shared(size_t bytes);
void RequireShared(const void* address, size_t bytes);
void Barrier();
void NoteAwaitedPriorKernel();

// Waits for all 32 lanes, which must bring the same instruction, and runs it once on their
// operands.
using WarpInstruction = void (*)(void* const* operands);
void RunInWarp(WarpInstruction instruction, void* operands);

// Spoils 16 bytes of shared memory now, and fills them when their group is finished.
void StartCopy(void* shared, const void* global);
// Makes a group of the thread's copies that are in none.
void CommitCopies();
// Finishes all its groups but the last `pending`.
void FinishCopies(int pending);

}  // namespace plimsoll::cuda::model

inline constinit thread_local plimsoll::cuda::model::Index threadIdx, blockIdx, blockDim, gridDim;

#endif  // PLIMSOLL_TESTS_KERNELS_CUDA_BLOCK_MODEL_H_
