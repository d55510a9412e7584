// Reading weights of any type. planes.cuh says how they lie on the device.
#ifndef PLIMSOLL_KERNELS_CUDA_COMMON_WEIGHTS_CUH_
#define PLIMSOLL_KERNELS_CUDA_COMMON_WEIGHTS_CUH_

#include <cstdint>

#include "kernels/cuda/common/planes.cuh"
#include "kernels/cuda/common/shared_groups.cuh"

namespace plimsoll::cuda {

// The index of the first group of a row.
PLIMSOLL_DEVICE uint32_t FirstGroup(const PackedMatrix& matrix, int row) {
  return static_cast<uint32_t>(row) * (static_cast<uint32_t>(matrix.columns) / kGroupValues);
}

// Where a value of a float matrix lies.
template <typename Block>
PLIMSOLL_DEVICE const Block* FloatAt(const PackedMatrix& matrix, int row, int column,
                                     int64_t shift_bytes = 0) {
  return reinterpret_cast<const Block*>(matrix.planes[0] + shift_bytes) +
         int64_t{row} * matrix.columns + column;
}

// Eight weights of a type that is multiplied as floats, from a column that is a multiple of 8.
template <typename Block>
struct EightWeights {
  static constexpr int kBytesEach = sizeof(Block);

  PLIMSOLL_DEVICE static EightWeights Read(const PackedMatrix& matrix, int row, int column,
                                           int64_t shift_bytes) {
    return {EightFloats<Block>::ReadOnce(FloatAt<Block>(matrix, row, column, shift_bytes))};
  }
  PLIMSOLL_DEVICE void Unpack(float (&values)[8]) const { floats.Unpack(values); }

  EightFloats<Block> floats;
};

template <>
struct EightWeights<BlockFP8> {
  static constexpr int kBytesEach = 2;  // Of registers, rounded up.

  PLIMSOLL_DEVICE static EightWeights Read(const PackedMatrix& matrix, int row, int column,
                                           int64_t shift_bytes) {
    const uint64_t first = uint64_t{FirstGroup(matrix, row)} * kGroupValues + column;
    return {LoadOnce<uint2>(FieldAt(matrix, kLowBits, first, 1, shift_bytes)),
            LoadCached<float>(
                FieldAt(matrix, kBlockScales, first / BlockFP8::kValues, 4, shift_bytes))};
  }

  // Values 2i and 2i + 1 as a pair of F16, which Scale() multiplies.
  PLIMSOLL_DEVICE uint32_t Pair(int i) const {
    const uint32_t two = __byte_perm(i < 2 ? bytes.x : bytes.y, 0, i % 2 == 0 ? 0x1404 : 0x3424);
    return (two & 0x80008000u) | (two >> 1 & 0x3f803f80u);
  }
  PLIMSOLL_DEVICE float Scale() const { return factor * kE4m3OverF16; }
  PLIMSOLL_DEVICE void Unpack(float (&values)[8]) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = HalfOf(Pair(i / 2), i % 2) * Scale();
  }

  uint2 bytes;
  float factor;
};

// Eight values of each row, of a matrix of any type, from a column that is a multiple of 8.
template <int kRows>
PLIMSOLL_DEVICE void ReadWeights(const PackedMatrix& matrix, const int (&rows)[kRows], int column,
                                 int64_t shift_bytes, float (&values)[kRows][8]) {
  ForFloatWeights(matrix.type, [&](auto tag) {
    using Block = typename decltype(tag)::Block;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      EightWeights<Block>::Read(matrix, rows[row], column, shift_bytes).Unpack(values[row]);
    }
  });
  ForQuantizedType(matrix.type, [&](auto tag) {
    const int quarter = column / 8 % 4;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const uint32_t index = FirstGroup(matrix, rows[row]) + column / kGroupValues;
      const auto group = Group<typename decltype(tag)::Block>::Read(matrix, index, shift_bytes);
      const GroupQuarter eight = group.Quarter(matrix, index, quarter);
      const GroupScales& scales = eight.scales;
      const float scale = quarter < 2 ? scales.scale[0] : scales.scale[1];
      const float offset = quarter < 2 ? scales.offset[0] : scales.offset[1];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        values[row][i] = scale * SignedByte(eight.bytes[i / 4], i % 4) + offset;
      }
    }
  });
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_COMMON_WEIGHTS_CUH_
