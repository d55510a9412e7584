#ifndef PLIMSOLL_TESTS_KERNELS_CUDA_GEMM_MODEL_H_
#define PLIMSOLL_TESTS_KERNELS_CUDA_GEMM_MODEL_H_

#include "kernels/cuda/device.h"

namespace plimsoll::cuda {

// What cuBLAS computes, on the calling thread.
void RunGemm(const GemmArgs& args);

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_TESTS_KERNELS_CUDA_GEMM_MODEL_H_
