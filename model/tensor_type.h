// The tensor types that Plimsoll computes with. kernels/blocks.h says how each block unpacks.
#ifndef PLIMSOLL_MODEL_TENSOR_TYPE_H_
#define PLIMSOLL_MODEL_TENSOR_TYPE_H_

#include <cstdint>
#include <string_view>

namespace plimsoll {

// The values are GGUF's type ids, where it has the type.
enum class TensorType : int32_t {
  kF32 = 0,
  kF16 = 1,
  kQ4_0 = 2,
  kQ4_1 = 3,
  kQ5_0 = 6,
  kQ5_1 = 7,
  kQ8_0 = 8,
  kQ2_K = 10,
  kQ3_K = 11,
  kQ4_K = 12,
  kQ5_K = 13,
  kQ6_K = 14,
  kIQ2_XXS = 16,
  kIQ2_XS = 17,
  kIQ3_XXS = 18,
  kIQ1_S = 19,
  kIQ4_NL = 20,
  kIQ3_S = 21,
  kIQ2_S = 22,
  kIQ4_XS = 23,
  kIQ1_M = 29,
  kBF16 = 30,
  kMXFP4 = 39,
  kNVFP4 = 40,
  kFP8 = 1000,  // E4M3, with an F32 scale for each 128 values of a row.
};

struct TensorTypeInfo {
  TensorType type;
  std::string_view name;
  int block_values;
  int block_bytes;
};

inline constexpr TensorTypeInfo kTensorTypes[] = {
    {TensorType::kF32, "F32", 1, 4},
    {TensorType::kF16, "F16", 1, 2},
    {TensorType::kBF16, "BF16", 1, 2},
    {TensorType::kQ4_0, "Q4_0", 32, 18},
    {TensorType::kQ4_1, "Q4_1", 32, 20},
    {TensorType::kQ5_0, "Q5_0", 32, 22},
    {TensorType::kQ5_1, "Q5_1", 32, 24},
    {TensorType::kQ8_0, "Q8_0", 32, 34},
    {TensorType::kQ4_K, "Q4_K", 256, 144},
    {TensorType::kQ5_K, "Q5_K", 256, 176},
    {TensorType::kQ6_K, "Q6_K", 256, 210},
    {TensorType::kQ2_K, "Q2_K", 256, 84},
    {TensorType::kQ3_K, "Q3_K", 256, 110},
    {TensorType::kIQ4_NL, "IQ4_NL", 32, 18},
    {TensorType::kIQ4_XS, "IQ4_XS", 256, 136},
    {TensorType::kIQ3_S, "IQ3_S", 256, 110},
    {TensorType::kIQ3_XXS, "IQ3_XXS", 256, 98},
    {TensorType::kIQ2_S, "IQ2_S", 256, 82},
    {TensorType::kIQ2_XS, "IQ2_XS", 256, 74},
    {TensorType::kIQ2_XXS, "IQ2_XXS", 256, 66},
    {TensorType::kIQ1_M, "IQ1_M", 256, 56},
    {TensorType::kIQ1_S, "IQ1_S", 256, 50},
    {TensorType::kMXFP4, "MXFP4", 32, 17},
    {TensorType::kNVFP4, "NVFP4", 64, 36},
    {TensorType::kFP8, "FP8", 128, 132},
};

// What a KV cache may hold. The quantised types need a head size that is a multiple of 32.
inline constexpr TensorType kKvTypes[] = {TensorType::kF16, TensorType::kBF16, TensorType::kQ8_0,
                                          TensorType::kQ4_0};

constexpr const TensorTypeInfo& InfoOf(TensorType type) {
  for (const TensorTypeInfo& info : kTensorTypes) {
    if (info.type == type) return info;
  }
  __builtin_trap();
}

// Whether a matrix has a factor for all its values, which its blocks do not hold.
constexpr bool HasMatrixScale(TensorType type) { return type == TensorType::kNVFP4; }

// Whether products round their inputs to 8 bits. Otherwise they multiply floats.
constexpr bool TakesInt8Inputs(TensorType type) {
  return InfoOf(type).block_values > 1 && type != TensorType::kFP8;
}

// Bytes of `columns` values as a file stores them. `columns` is a whole number of blocks.
constexpr int64_t RowBytes(TensorType type, int64_t columns) {
  return columns / InfoOf(type).block_values * InfoOf(type).block_bytes;
}

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_TENSOR_TYPE_H_
