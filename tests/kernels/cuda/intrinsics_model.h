// CUDA's built-in names and those of kernels/cuda/common/intrinsics.cuh, for a host compiler. The
// build includes this ahead of each kernel file. Fragment layouts are those of the PTX ISA.
#ifndef PLIMSOLL_TESTS_KERNELS_CUDA_INTRINSICS_MODEL_H_
#define PLIMSOLL_TESTS_KERNELS_CUDA_INTRINSICS_MODEL_H_

#include <cmath>
#include <cstdint>
#include <cstring>
#include <utility>

#include "kernels/blocks.h"
#include "tests/kernels/cuda/block_model.h"

#define PLIMSOLL_DEVICE inline
#define PLIMSOLL_DEVICE_DATA inline
#define PLIMSOLL_KERNEL(threads, min_blocks)

struct alignas(8) int2 {
  int x, y;
};
struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline float rsqrtf(float value) { return 1 / sqrtf(value); }

inline void __syncthreads() { plimsoll::cuda::model::Barrier(); }
inline void __syncwarp() {
  plimsoll::cuda::model::RunInWarp([](void* const* /*operands*/) {}, nullptr);
}
inline void __threadfence() {}

inline uint32_t atomicAdd(uint32_t* address, uint32_t value) {
  return std::exchange(*address, *address + value);
}
inline uint32_t atomicInc(uint32_t* address, uint32_t limit) {
  return std::exchange(*address, *address >= limit ? 0 : *address + 1);
}

// Each nibble of the selector picks one of the eight bytes of `low` and `high`.
inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  const auto pick = [=](int i) {
    return static_cast<uint32_t>((bytes >> ((selector >> (4 * i)) & 7) * 8) & 0xff) << (8 * i);
  };
  return pick(0) | pick(1) | pick(2) | pick(3);
}

namespace plimsoll::cuda {
namespace model {

inline void RequireAligned(const void* address, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(address) % bytes != 0) Fail("it uses a misaligned address");
}

// The arithmetic that is the same for every kernel, and is compiled once.
uint32_t PackPair(TensorType type, float low, float high);
void Mma(TensorType type, float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void LoadMatrices(bool transposed, uint32_t (&out)[4], const void* shared_row);
uint64_t ShuffleXor(uint64_t bits, int mask);

}  // namespace model

template <auto kFunction, typename Parameters>
const void* EntryOf() {
  const model::Entry entry = [](const void* bytes) {
    kFunction(*static_cast<const Parameters*>(bytes));
  };
  return reinterpret_cast<const void*>(entry);
}

template <typename T>
T* SharedMemory() {
  return static_cast<T*>(model::Shared(sizeof(T)));
}

inline void AwaitPriorKernel() { model::NoteAwaitedPriorKernel(); }

inline void Trap() { model::Fail("it traps"); }

template <typename T>
T Opaque(T value) {
  return value;
}

template <typename T>
T Load(const void* address) {
  model::RequireAligned(address, sizeof(T));
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

template <typename T>
void Store(void* address, T value) {
  model::RequireAligned(address, sizeof(T));
  std::memcpy(address, &value, sizeof(T));
}

template <typename T>
constexpr auto LoadCached = Load<T>;
template <typename T>
constexpr auto LoadOnce = Load<T>;
template <typename T>
constexpr auto LoadFromL2 = Load<T>;

// Touches the byte, so that an address outside the device's memory shows.
inline void PrefetchToL2(const void* address) {
  static_cast<void>(*static_cast<const volatile char*>(address));
}

inline void CopyAsync(void* shared, const void* global) {
  model::RequireAligned(shared, 16);
  model::RequireAligned(global, 16);
  if (model::Limits().architecture < 80) return Store(shared, Load<uint4>(global));
  model::StartCopy(shared, global);
}

inline void CommitCopies() { model::CommitCopies(); }

template <int kPending>
void AwaitCopyGroups() {
  model::FinishCopies(kPending);
}

inline void AwaitCopies() {
  CommitCopies();
  AwaitCopyGroups<0>();
}

template <typename T>
T ShuffleXor(T value, int mask) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = model::ShuffleXor(bits, mask);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

inline int SameInWarp(int value) {
  if (ShuffleXor(value, 31) != value) model::Fail("a value differs within its warp");
  return value;
}

inline float Exp2(float power) { return power < -126 ? 0 : exp2f(power); }

int Dp4a(uint32_t a, uint32_t b, int sum);
void MmaF16K8(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t b);
void MmaInt8(int (&c)[4], uint32_t a0, uint32_t a1, uint32_t b);
void MmaInt8(int (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
uint32_t RescalePair(uint32_t pair, uint32_t zero, uint32_t scale, uint32_t offset);

template <typename Block>
uint32_t PackPair(float low, float high) {
  return model::PackPair(Block::kType, low, high);
}

template <bool kTransposed>
void LoadMatrices(uint32_t (&out)[4], const void* shared_row) {
  model::LoadMatrices(kTransposed, out, shared_row);
}

template <typename Block>
void Mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  model::Mma(Block::kType, c, a, b0, b1);
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_TESTS_KERNELS_CUDA_INTRINSICS_MODEL_H_
