// What Plimsoll asks of cuBLAS.
#include <cublas_v2.h>

#include <cstdint>

#include "tests/kernels/cuda/gemm_model.h"
#include "tests/simulated/card_memory.h"
#include "tests/simulated/card_stream.h"

struct cublasContext {
  plimsoll::simulated::Charge kernels;
  bool has_workspace = false;
};

namespace plimsoll::simulated {
namespace {

constexpr int64_t kBlasKernelBytes = 60 * kMiB;

cublasStatus_t InvalidForBlas(std::string_view why) {
  Refuse(why);
  return CUBLAS_STATUS_INVALID_VALUE;
}

// From the first value of a matrix to its last.
int64_t Extent(TensorType type, int rows, int stride, int columns) {
  return RowBytes(type, int64_t{rows - 1} * stride + columns);
}

void Multiply(cuda::GemmArgs args) {
  if (!IsUntouched(args.weights, Extent(args.type, args.rows, args.weight_stride, args.columns))) {
    if (HasFault("wrong:cublas")) args.columns -= 8;
    return cuda::RunGemm(args);
  }
  if (args.accumulate) return;
  const int runs = args.out_stride == args.rows ? 1 : args.tokens;
  for (int run = 0; run < runs; ++run) {
    FillWithZeros(args.out + int64_t{run} * args.out_stride,
                  int64_t{4} * args.rows * (args.tokens / runs));
  }
}

}  // namespace

extern "C" {

const char* cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_ALLOC_FAILED ? "the resource allocation failed"
                                              : "the function failed to launch on the GPU";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  CardStream& stream = CardStream::Get();
  const CardStream::Lock lock = stream.Enter();
  if (stream.Admit(__func__) != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
  std::unique_ptr<cublasContext> made(new cublasContext{Charge(stream.card(), kBlasKernelBytes)});
  if (!made->kernels) return CUBLAS_STATUS_ALLOC_FAILED;
  *handle = made.release();
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t /*stream*/) {
  handle->has_workspace = false;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(workspace) % 256 != 0 ||
      !IsOnCard(workspace, static_cast<int64_t>(bytes))) {
    return InvalidForBlas("a workspace that is not aligned, or not on the card");
  }
  handle->has_workspace = true;
  return CUBLAS_STATUS_SUCCESS;
}

// Column-major: C[m, n] = A[k, m]' B[k, n], which is the only form that this stand-in knows.
cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transpose_a,
                            cublasOperation_t transpose_b, int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta, void* c,
                            cudaDataType c_type, int ldc, cublasComputeType_t compute_type,
                            cublasGemmAlgo_t /*algorithm*/) {
  CardStream& stream = CardStream::Get();
  const CardStream::Lock lock = stream.Enter();
  if (stream.Admit(__func__) != cudaSuccess || HasFault("refused:cublas")) {
    return CUBLAS_STATUS_EXECUTION_FAILED;
  }
  if (transpose_a != CUBLAS_OP_T || transpose_b != CUBLAS_OP_N || a_type != b_type ||
      c_type != CUDA_R_32F || compute_type != CUBLAS_COMPUTE_32F ||
      *static_cast<const float*>(alpha) != 1) {
    return InvalidForBlas("a form of product that the stand-in for cuBLAS does not know");
  }
  const TensorType type = a_type == CUDA_R_16F    ? TensorType::kF16
                          : a_type == CUDA_R_16BF ? TensorType::kBF16
                                                  : TensorType::kF32;
  if (type == TensorType::kBF16 && stream.model().capability < 80) {
    return InvalidForBlas("a BF16 product before sm_80");
  }
  if (lda < k || ldb < k || ldc < m) return InvalidForBlas("a leading dimension is too small");
  if (!IsOnCard(a, Extent(type, m, lda, k)) || !IsOnCard(b, Extent(type, n, ldb, k)) ||
      !IsOnCard(c, Extent(TensorType::kF32, n, ldc, m))) {
    return InvalidForBlas("an operand that is outside any allocation");
  }
  if (!handle->has_workspace) return InvalidForBlas("cuBLAS would allocate its own workspace");
  const cuda::GemmArgs args{type,
                            a,
                            lda,
                            b,
                            ldb,
                            static_cast<float*>(c),
                            ldc,
                            n,
                            m,
                            k,
                            *static_cast<const float*>(beta) != 0};
  stream.Queue(AtOnce(Work::kLibraryKernel, [args] { Multiply(args); }));
  return CUBLAS_STATUS_SUCCESS;
}

}  // extern "C"
}  // namespace plimsoll::simulated
