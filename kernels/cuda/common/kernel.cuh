// What every kernel is written with: launching, reductions and choice by tensor type.
#ifndef PLIMSOLL_KERNELS_CUDA_COMMON_KERNEL_CUH_
#define PLIMSOLL_KERNELS_CUDA_COMMON_KERNEL_CUH_

#include <cstdint>
#include <type_traits>

#include "kernels/blocks.h"
#include "kernels/cuda/common/intrinsics.cuh"
#include "kernels/cuda/stream.h"

namespace plimsoll::cuda {

inline constexpr int kWarpLanes = 32;
inline constexpr float kLog2E = 1.44269504f;

// Launch names this for each kernel, so AllKernels() cannot miss one.
template <auto kFunction, typename Parameters>
struct Registered {
  static const Kernel kKernel;
};

template <auto kFunction, typename Parameters>
const Kernel Registered<kFunction, Parameters>::kKernel = AllKernels().emplace_back(Kernel{
    EntryOf<kFunction, Parameters>(), Parameters::kName, sizeof(Parameters)});

template <auto kFunction, typename Parameters>
void Launch(Stream& stream, const LaunchShape& shape, const Parameters& parameters) {
  static_assert(std::is_trivially_copyable_v<Parameters>);
  stream.Launch(Registered<kFunction, Parameters>::kKernel, shape, &parameters);
}

PLIMSOLL_DEVICE int Thread() { return static_cast<int>(threadIdx.x); }
PLIMSOLL_DEVICE int Lane() { return static_cast<int>(threadIdx.x % kWarpLanes); }
PLIMSOLL_DEVICE int Warp() { return static_cast<int>(threadIdx.x / kWarpLanes); }

struct Plus {
  template <typename T>
  PLIMSOLL_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Larger {
  PLIMSOLL_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
  PLIMSOLL_DEVICE uint64_t operator()(uint64_t a, uint64_t b) const { return a > b ? a : b; }
};

// Over each run of kLanes lanes, all of which get the result. The whole warp takes part.
template <int kLanes = kWarpLanes, typename T, typename Combine>
PLIMSOLL_DEVICE T WarpReduce(T value, Combine combine) {
#pragma unroll
  for (int mask = kLanes / 2; mask > 0; mask /= 2) value = combine(value, ShuffleXor(value, mask));
  return value;
}

template <typename T>
struct Scan {
  T before;  // The sum over the lower lanes.
  T total;
};

template <typename T>
PLIMSOLL_DEVICE Scan<T> WarpScan(T value) {
  Scan<T> scan{0, value};
#pragma unroll
  for (int mask = 1; mask < kWarpLanes; mask *= 2) {
    const T other = ShuffleXor(scan.total, mask);
    if ((Lane() & mask) != 0) scan.before += other;
    scan.total += other;
  }
  return scan;
}

// Over the block, all of which gets the result. `slots` is shared, and free again on return.
template <int kWarps, typename T, typename Combine>
PLIMSOLL_DEVICE T BlockReduce(T value, Combine combine, T (&slots)[kWarps]) {
  value = WarpReduce(value, combine);
  if (Lane() == 0) slots[Warp()] = value;
  __syncthreads();
  value = WarpReduce<kWarps>(slots[Lane() % kWarps], combine);
  __syncthreads();
  return value;
}

// Calls visit(BlockTag<Block>{}) if `type` is that of one of `Blocks`, and says whether it is.
template <typename... Blocks, typename Visitor>
PLIMSOLL_DEVICE bool ForType(TensorType type, Visitor visit) {
  return ((type == Blocks::kType && (visit(BlockTag<Blocks>{}), true)) || ...);
}

template <typename Visitor>
PLIMSOLL_DEVICE void ForFloatType(TensorType type, Visitor visit) {
  ForType<BlockF16, BlockBF16, BlockF32>(type, visit);
}

// The types of weights that are multiplied as floats.
template <typename Visitor>
PLIMSOLL_DEVICE void ForFloatWeights(TensorType type, Visitor visit) {
  ForType<BlockF16, BlockBF16, BlockF32, BlockFP8>(type, visit);
}

// Those of kind BlockKind::kQuants.
template <typename Visitor>
PLIMSOLL_DEVICE bool ForTypeOfQuants(TensorType type, Visitor visit) {
  return ForType<BlockQ4_K, BlockQ6_K, BlockQ8_0, BlockQ4_0, BlockQ5_K, BlockQ4_1, BlockQ3_K,
                 BlockIQ4_XS, BlockQ2_K, BlockQ5_0, BlockIQ4_NL, BlockQ5_1>(type, visit);
}

template <typename Visitor>
PLIMSOLL_DEVICE bool ForCodebookType(TensorType type, Visitor visit) {
  return ForType<BlockIQ3_S, BlockIQ3_XXS, BlockIQ2_S, BlockIQ2_XS, BlockIQ2_XXS, BlockIQ1_M,
                 BlockIQ1_S>(type, visit);
}

// Each stands for all the types of its kind, and is its own tag: see shared_groups.cuh.
struct AnyCodebookBlock {
  using Block = AnyCodebookBlock;
  static constexpr BlockKind kKind = BlockKind::kCodebook;
};
struct AnyFp4Block {
  using Block = AnyFp4Block;
  static constexpr BlockKind kKind = BlockKind::kFp4;
};

// The types of weights that are read as a Group. No path leads from one visit to another, so none
// keeps registers for the next.
template <typename Visitor>
PLIMSOLL_DEVICE bool ForQuantizedType(TensorType type, Visitor visit) {
  if (ForTypeOfQuants(type, visit)) return true;
  if (type == TensorType::kMXFP4 || type == TensorType::kNVFP4) {
    visit(AnyFp4Block{});
    return true;
  }
  if (!ForCodebookType(type, [](auto /*tag*/) {})) return false;
  visit(AnyCodebookBlock{});
  return true;
}

PLIMSOLL_DEVICE uint32_t WordOf(const uint4& words, int i) {
  return i == 0 ? words.x : i == 1 ? words.y : i == 2 ? words.z : words.w;
}

PLIMSOLL_DEVICE float SignedByte(uint32_t word, int i) {
  return static_cast<float>(static_cast<int8_t>(word >> (8 * i)));
}

// Eight values of a float type as they lie in memory, at a multiple of 16 bytes.
template <typename Block>
struct EightFloats {
  static constexpr int kVectors = sizeof(Block) / 2;
  uint4 vectors[kVectors];

  PLIMSOLL_DEVICE static EightFloats Read(const void* address) {
    EightFloats eight;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      eight.vectors[i] = Load<uint4>(static_cast<const uint4*>(address) + i);
    }
    return eight;
  }

  PLIMSOLL_DEVICE static EightFloats ReadOnce(const void* address) {
    EightFloats eight;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      eight.vectors[i] = LoadOnce<uint4>(static_cast<const uint4*>(address) + i);
    }
    return eight;
  }

  PLIMSOLL_DEVICE static void Write(void* address, const float (&values)[8]) {
    if constexpr (kVectors == 2) {
      Store(address, float4{values[0], values[1], values[2], values[3]});
      Store(static_cast<float4*>(address) + 1, float4{values[4], values[5], values[6], values[7]});
    } else {
      Store(address,
            uint4{PackPair<Block>(values[0], values[1]), PackPair<Block>(values[2], values[3]),
                  PackPair<Block>(values[4], values[5]), PackPair<Block>(values[6], values[7])});
    }
  }

  PLIMSOLL_DEVICE void Unpack(float (&values)[8]) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if constexpr (kVectors == 2) {
        values[i] = BitCast<float>(WordOf(vectors[i / 4], i % 4));
      } else {
        const auto bits = static_cast<uint16_t>(WordOf(vectors[0], i / 2) >> (i % 2 * 16));
        values[i] = Block{{}, bits}.Value();
      }
    }
  }
};

PLIMSOLL_DEVICE void ReadFloats(const float* address, float (&values)[8]) {
  EightFloats<BlockF32>::Read(address).Unpack(values);
}

// Writes value `index` and the seven after it of an array of F32, F16 or BF16.
PLIMSOLL_DEVICE void WriteFloats(void* array, TensorType type, int64_t index,
                                 const float (&values)[8]) {
  ForFloatType(type, [&](auto tag) {
    using Block = typename decltype(tag)::Block;
    EightFloats<Block>::Write(static_cast<Block*>(array) + index, values);
  });
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_COMMON_KERNEL_CUH_
