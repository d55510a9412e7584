#include "kernels/cuda/runtime/blas.h"

#include <vector>

#include "base/status.h"
#include "kernels/cuda/footprint.h"

namespace plimsoll::cuda {
namespace {

absl::Status BlasStatus(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return {status == CUBLAS_STATUS_ALLOC_FAILED ? absl::StatusCode::kResourceExhausted
                                               : absl::StatusCode::kUnavailable,
          fmt::format("cuBLAS failed while {}: {}", doing, cublasGetStatusString(status))};
}

absl::StatusOr<Owned<void*, cudaFree>> AllocateForBlas(int64_t bytes) {
  void* memory = nullptr;
  RETURN_IF_ERROR(CudaStatus(cudaMalloc(&memory, bytes),
                             fmt::format("taking {} MiB to start cuBLAS", bytes / kMiB)));
  return Owned<void*, cudaFree>(memory);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Blas>> Blas::Create(RuntimeStream& stream,
                                                   const DeviceLimits& limits) {
  std::unique_ptr<Blas> blas(new Blas(stream));
  const int64_t workspace_bytes = (limits.architecture >= 90 ? 32 : 4) * kMiB;
  ASSIGN_OR_RETURN(blas->workspace_, AllocateForBlas(workspace_bytes));
  cublasHandle_t handle = nullptr;
  RETURN_IF_ERROR(BlasStatus(cublasCreate(&handle), "starting"));
  blas->handle_.reset(handle);
  // In this order: setting the stream drops the workspace.
  RETURN_IF_ERROR(BlasStatus(cublasSetStream(handle, stream.Use()), "taking its stream"));
  RETURN_IF_ERROR(BlasStatus(cublasSetWorkspace(handle, blas->workspace_.get(), workspace_bytes),
                             "taking its workspace"));
  RETURN_IF_ERROR(blas->Warm(limits));
  return blas;
}

// cuBLAS is column-major, so it sees the transposes: out[rows, tokens] = weights' x.
void Blas::Gemm(const GemmArgs& args) {
  if (!stream_.status().ok()) return;
  stream_.Use();
  const cudaDataType_t type = args.type == TensorType::kF16    ? CUDA_R_16F
                              : args.type == TensorType::kBF16 ? CUDA_R_16BF
                                                               : CUDA_R_32F;
  const float alpha = 1, beta = args.accumulate ? 1 : 0;
  const cublasStatus_t status = cublasGemmEx(
      handle_.get(), CUBLAS_OP_T, CUBLAS_OP_N, args.rows, args.tokens, args.columns, &alpha,
      args.weights, type, args.weight_stride, args.x, type, args.x_stride, &beta, args.out,
      CUDA_R_32F, args.out_stride, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  if (status == CUBLAS_STATUS_SUCCESS) return;
  stream_.Check(
      BlasStatus(status, fmt::format("multiplying {} tokens by {} x {} in {}", args.tokens,
                                     args.rows, args.columns, InfoOf(args.type).name)));
}

absl::Status Blas::Warm(const DeviceLimits& limits) {
  // Tokens share the weights' memory, as both are only read.
  constexpr int kMostTokens = 2048;
  constexpr int64_t kOperandBytes = int64_t{4} * kSlabSide * kSlabSide;
  ASSIGN_OR_RETURN(const auto operands, AllocateForBlas(kOperandBytes));
  ASSIGN_OR_RETURN(const auto out, AllocateForBlas(int64_t{4} * kMostTokens * kSlabSide));
  stream_.Check(cudaMemsetAsync(operands.get(), 0, kOperandBytes, stream_.Use()), "warming cuBLAS");

  std::vector<TensorType> types = {TensorType::kF32};
  if (limits.has_fast_f16()) types.push_back(TensorType::kF16);
  if (limits.has_bf16()) types.push_back(TensorType::kBF16);
  for (const TensorType type : types) {
    // An odd number of rows leaves the output unaligned, which other kernels serve.
    for (const int rows : {256, 1023, 1024, 3584, kSlabSide}) {
      for (const int tokens : {8, 16, 32, 64, 128, 200, 256, 512, 1024, kMostTokens}) {
        for (const bool accumulate : {false, true}) {
          Gemm({type, operands.get(), kSlabSide, operands.get(), kSlabSide,
                static_cast<float*>(out.get()), rows, tokens, rows, kSlabSide, accumulate});
        }
      }
    }
  }
  return stream_.Synchronize();
}

}  // namespace plimsoll::cuda
