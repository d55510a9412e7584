// Every instruction that differs between architectures or has no C++ spelling, each with its
// portable path. A host compiler is given the same names by tests/kernels/cuda/intrinsics_model.h.
#ifndef PLIMSOLL_KERNELS_CUDA_COMMON_INTRINSICS_CUH_
#define PLIMSOLL_KERNELS_CUDA_COMMON_INTRINSICS_CUH_

#ifdef __CUDACC__

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>

#include "base/half.h"
#include "kernels/blocks.h"

#define PLIMSOLL_DEVICE __device__ __forceinline__
#define PLIMSOLL_DEVICE_DATA static __device__
#define PLIMSOLL_KERNEL(threads, min_blocks) __global__ __launch_bounds__(threads, min_blocks)

// As DeviceLimits::architecture, for a kernel's bounds; 0 while the host's side is compiled.
#ifdef __CUDA_ARCH__
#define PLIMSOLL_ARCHITECTURE (__CUDA_ARCH__ / 10)
#else
#define PLIMSOLL_ARCHITECTURE 0
#endif

namespace plimsoll::cuda {

template <auto kFunction, typename Parameters>
const void* EntryOf() {
  void (*function)(Parameters) = kFunction;
  return reinterpret_cast<const void*>(function);
}

// The block's shared memory, LaunchShape::shared_bytes of it.
template <typename T>
PLIMSOLL_DEVICE T* SharedMemory() {
  extern __shared__ uint4 shared_memory[];
  return reinterpret_cast<T*>(shared_memory);
}

// Returns when the stream's earlier kernels have finished, and lets the next one start its blocks.
PLIMSOLL_DEVICE void AwaitPriorKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Ends the kernel with an error, for a case that its launcher must rule out.
PLIMSOLL_DEVICE void Trap() { __trap(); }

// The value itself, with its origin hidden. The compiler would otherwise take an address apart, and
// put it together again in every round of a loop.
PLIMSOLL_DEVICE int Opaque(int value) {
  asm("" : "+r"(value));
  return value;
}

// The same for an address in global memory.
PLIMSOLL_DEVICE std::byte* Opaque(std::byte* address) {
  asm("" : "+l"(address));
  return address;
}

// Each of these needs an address that is a multiple of sizeof(T).
template <typename T>
PLIMSOLL_DEVICE T Load(const void* address) {
  return *static_cast<const T*>(address);
}

template <typename T>
PLIMSOLL_DEVICE void Store(void* address, T value) {
  *static_cast<T*>(address) = value;
}

// For weights that neighbouring threads read too. Unlike __ldg, it stays where it is written.
template <typename T>
PLIMSOLL_DEVICE T LoadCached(const void* address) {
  return __ldca(static_cast<const T*>(address));
}

// For what is read once, and should be the first to leave the caches.
template <typename T>
PLIMSOLL_DEVICE T LoadOnce(const void* address) {
  return __ldcs(static_cast<const T*>(address));
}

// For what another block of the same launch wrote.
template <typename T>
PLIMSOLL_DEVICE T LoadFromL2(const void* address) {
  return __ldcg(static_cast<const T*>(address));
}

PLIMSOLL_DEVICE void PrefetchToL2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

PLIMSOLL_DEVICE uint32_t SharedAddress(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

// 16 bytes, which have arrived after this thread's next AwaitCopies().
PLIMSOLL_DEVICE void CopyAsync(void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(SharedAddress(shared)),
               "l"(__cvta_generic_to_global(global))
               : "memory");
#else
  Store(shared, Load<uint4>(global));
#endif
}

PLIMSOLL_DEVICE void AwaitCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Makes a group of the copies that this thread has started since its last group. It may be empty.
PLIMSOLL_DEVICE void CommitCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Returns when all this thread's groups but its last kPending have arrived. Other threads see them
// only after a barrier.
template <int kPending>
PLIMSOLL_DEVICE void AwaitCopyGroups() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

// The value of lane (this lane ^ mask). All 32 lanes take part.
template <typename T>
PLIMSOLL_DEVICE T ShuffleXor(T value, int mask) {
  return __shfl_xor_sync(0xffffffffu, value, mask);
}

// For a value that all 32 lanes have. Once the compiler knows that, a branch on it needs no
// instructions to bring the lanes together again.
PLIMSOLL_DEVICE int SameInWarp(int value) { return __shfl_sync(0xffffffffu, value, 0); }

// 2^power to about two units in the last place, in one instruction. Results below 2^-126 are 0.
PLIMSOLL_DEVICE float Exp2(float power) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(power));
  return result;
}

// sum + the dot product of four signed bytes with four signed bytes.
PLIMSOLL_DEVICE int Dp4a(uint32_t a, uint32_t b, int sum) {
#if __CUDA_ARCH__ >= 610
  return __dp4a(static_cast<int>(a), static_cast<int>(b), sum);
#else
  for (int shift = 0; shift < 32; shift += 8) {
    sum += static_cast<int8_t>(a >> shift) * static_cast<int8_t>(b >> shift);
  }
  return sum;
#endif
}

// Two floats rounded to F16 or BF16, the first in the low half.
template <typename Block>
PLIMSOLL_DEVICE uint32_t PackPair(float low, float high) {
  if constexpr (Block::kType == TensorType::kBF16) {
    return BitCast<uint32_t>(static_cast<__nv_bfloat162_raw>(__floats2bfloat162_rn(low, high)));
  } else {
    return BitCast<uint32_t>(static_cast<__half2_raw>(__floats2half2_rn(low, high)));
  }
}

// (pair - zero) * scale + offset on pairs of F16, rounded after the subtraction and at the end.
PLIMSOLL_DEVICE uint32_t RescalePair(uint32_t pair, uint32_t zero, uint32_t scale,
                                     uint32_t offset) {
  uint32_t difference, result;
  asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(difference) : "r"(pair), "r"(zero));
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(difference), "r"(scale), "r"(offset));
  return result;
}

// ldmatrix.x4, from sm_75. Lanes 8i to 8i + 7 name the 16-byte rows of matrix i. Lane 4g + t gets
// values 2t and 2t + 1 of each matrix's row g, or of its column g if transposed.
template <bool kTransposed>
PLIMSOLL_DEVICE void LoadMatrices(uint32_t (&out)[4], const void* shared_row) {
#if __CUDA_ARCH__ >= 750
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(SharedAddress(shared_row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(SharedAddress(shared_row))
                 : "memory");
  }
#else
  __trap();
#endif
}

// mma.m16n8k8: c[16, 8] += a[16, 8] b[8, 8], in F16 from sm_75. Lane 4g + t holds these pairs,
// named by their first element:
//   a0 = a[g, 2t]   a1 = a[g + 8, 2t]   b = b[2t, g]   c[0, 1] = c[g, 2t]   c[2, 3] = c[g + 8, 2t]
PLIMSOLL_DEVICE void MmaF16K8(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t b) {
#if __CUDA_ARCH__ >= 750
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a0), "r"(a1), "r"(b));
#else
  __trap();
#endif
}

// mma.m16n8k16 on signed bytes: c[16, 8] += a[16, 16] b[16, 8]. Lane 4g + t holds c as above, and
// these fours, named by their first element:
//   a0 = a[g, 4t]   a1 = a[g + 8, 4t]   b = b[4t, g]
// sm_75 has only m8n8k16, which takes eight of the rows in the same layout.
PLIMSOLL_DEVICE void MmaInt8(int (&c)[4], uint32_t a0, uint32_t a1, uint32_t b) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a0), "r"(a1), "r"(b));
#elif __CUDA_ARCH__ >= 750
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+r"(c[2 * half]), "+r"(c[2 * half + 1])
                 : "r"(half == 0 ? a0 : a1), "r"(b));
  }
#else
  __trap();
#endif
}

// mma.m16n8k32, which is two of those: a[0], a[1] and b0 are the first 16 columns' operands.
PLIMSOLL_DEVICE void MmaInt8(int (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  MmaInt8(c, a[0], a[1], b0);
  MmaInt8(c, a[2], a[3], b1);
#endif
}

// mma.m16n8k16: c[16, 8] += a[16, 16] b[16, 8], in F16 from sm_75 and in BF16 from sm_80.
// Lane 4g + t holds these pairs, named by their first element:
//   a[0] = a[g, 2t]   a[1] = a[g + 8, 2t]   a[2] = a[g, 2t + 8]   a[3] = a[g + 8, 2t + 8]
//   b0 = b[2t, g]     b1 = b[2t + 8, g]     c[0, 1] = c[g, 2t]    c[2, 3] = c[g + 8, 2t]
template <typename Block>
PLIMSOLL_DEVICE void Mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  if constexpr (Block::kType == TensorType::kBF16) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
#elif __CUDA_ARCH__ >= 750
  if constexpr (Block::kType == TensorType::kBF16) __trap();
  MmaF16K8(c, a[0], a[1], b0);
  MmaF16K8(c, a[2], a[3], b1);
#else
  __trap();
#endif
}

}  // namespace plimsoll::cuda

#endif  // __CUDACC__

#endif  // PLIMSOLL_KERNELS_CUDA_COMMON_INTRINSICS_CUH_
