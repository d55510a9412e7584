#ifndef PLIMSOLL_KERNELS_CUDA_RUNTIME_BLAS_H_
#define PLIMSOLL_KERNELS_CUDA_RUNTIME_BLAS_H_

#include <cublas_v2.h>

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/runtime/runtime_stream.h"

namespace plimsoll::cuda {

// cuBLAS on a stream, with a workspace of its own so that it allocates nothing during a step.
class Blas {
 public:
  // Also runs products of many shapes, because cuBLAS loads each of its kernels at first use.
  static absl::StatusOr<std::unique_ptr<Blas>> Create(RuntimeStream& stream,
                                                      const DeviceLimits& limits);

  void Gemm(const GemmArgs& args);

 private:
  explicit Blas(RuntimeStream& stream) : stream_(stream) {}

  absl::Status Warm(const DeviceLimits& limits);

  RuntimeStream& stream_;
  Owned<void*, cudaFree> workspace_;
  Owned<cublasHandle_t, cublasDestroy> handle_;
};

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_RUNTIME_BLAS_H_
