// How weights lie on the device. A float matrix is as the file has it. A quantised one is cut into
// groups of 32 values, numbered row by row, and each field of a group goes into an array of its
// own, a plane. One thread reads one group, so a warp's loads are wide, aligned and adjacent.
//
//   Plane         Holds                                                Bytes
//   kLowBits      2 or 4 bits of each quant; Q8_0: the first 16 quants  8 or 16 a group
//   kHighBits     the other bits                                        0, 4, 8 or 16 a group
//   kGroupScales  scale and offset                                      0, 1, 2 or 4 a group
//   kBlockScales  what the 8 groups of a K block share                  0 to 8 a block
#ifndef PLIMSOLL_KERNELS_CUDA_COMMON_WEIGHTS_CUH_
#define PLIMSOLL_KERNELS_CUDA_COMMON_WEIGHTS_CUH_

#include <cstddef>
#include <cstdint>

#include "kernels/blocks.h"
#include "kernels/cuda/common/group_fields.cuh"
#include "kernels/cuda/common/kernel.cuh"
#include "kernels/operations.h"

namespace plimsoll::cuda {

enum Plane { kLowBits, kHighBits, kGroupScales, kBlockScales, kPlanes };

// Of a stack, the first matrix. The functions that take `shift_bytes` reach the others with it.
struct PackedMatrix {
  std::byte* planes[kPlanes];
  int row_bytes[kPlanes];
  TensorType type;
  int rows;
  int columns;
  const float* bias;
};

PackedMatrix ViewPlanes(const Matrix& matrix);

// One group in registers.
template <typename Block>
struct Group {
  using Quants = GroupQuants<Block>;
  using Format = ScaleFormat<Block>;
  static constexpr bool kHasHalves = Block::kGroupValues < kGroupValues;
  static constexpr bool kHasOffset = Quants::kUnsigned;
  static_assert((4 * Block::kBits + Format::kOwnBytes) * (Block::kValues / kGroupValues) +
                    Format::kSharedBytes ==
                sizeof(Block));

  Quants quants;
  ScaleBits scales;

  // Only issues loads: nothing waits for them until the group is used.
  PLIMSOLL_DEVICE static Group Read(const PackedMatrix& matrix, uint32_t index,
                                    int64_t shift_bytes = 0) {
    const Fields at = Find(matrix, index, shift_bytes);
    Group group{{ReadQuants<Quants::kLowBytes>(at.low), ReadQuants<Quants::kHighBytes>(at.high)},
                {ReadScales<Format::kOwnBytes>(at.own), {}}};
    if constexpr (Format::kSharedBytes == 8) {
      group.scales.shared = LoadCached<uint2>(at.shared);
    } else if constexpr (Format::kSharedBytes == 6) {
      group.scales.shared = {ReadScales<2>(at.shared + index / 4 % 2 * 2),
                             ReadScales<2>(at.shared + 4)};
    } else {
      group.scales.shared.x = ReadScales<Format::kSharedBytes>(at.shared);
    }
    return group;
  }

  PLIMSOLL_DEVICE uint32_t Bytes(int i) const { return quants.Bytes(i); }

  // `index` is the one that the group was read with, give or take whole blocks.
  PLIMSOLL_DEVICE GroupScales Scales(uint32_t index) const {
    return Format::Decode(scales, index % kGroupsPerKBlock);
  }

  // Packs group `index` out of the file's block that holds it.
  PLIMSOLL_DEVICE static void Write(const PackedMatrix& matrix, uint32_t index,
                                    const Block& block) {
    const int in_block = static_cast<int>(index % (Block::kValues / kGroupValues));
    const Fields at = Find(matrix, index, 0);
    const Quants packed = Quants::From(block, in_block);
    const ScaleBits bits = Format::Encode(block, in_block);
    WriteField<Quants::kLowBytes>(at.low, packed.low);
    WriteField<Quants::kHighBytes>(at.high, packed.high);
    WriteField<Format::kOwnBytes>(at.own, {bits.own, 0, 0, 0});
    if (in_block == 0) {
      WriteField<Format::kSharedBytes>(at.shared, {bits.shared.x, bits.shared.y, 0, 0});
    }
  }

 private:
  struct Fields {
    std::byte *low, *high, *own, *shared;
  };

  PLIMSOLL_DEVICE static Fields Find(const PackedMatrix& matrix, uint32_t index,
                                     int64_t shift_bytes) {
    const auto at = [&](Plane plane, uint64_t field, int bytes) {
      return matrix.planes[plane] + shift_bytes + field * bytes;
    };
    return {at(kLowBits, index, Quants::kLowBytes), at(kHighBits, index, Quants::kHighBytes),
            at(kGroupScales, index, Format::kOwnBytes),
            at(kBlockScales, index / kGroupsPerKBlock, Format::kSharedBytes)};
  }

  template <int kBytes>
  PLIMSOLL_DEVICE static uint4 ReadQuants(const std::byte* field) {
    uint4 words{};
    if constexpr (kBytes == 16) words = LoadOnce<uint4>(field);
    if constexpr (kBytes == 4) words.x = LoadOnce<uint32_t>(field);
    if constexpr (kBytes == 8) {
      const auto two = LoadOnce<uint2>(field);
      words = {two.x, two.y, 0, 0};
    }
    return words;
  }

  template <int kBytes>
  PLIMSOLL_DEVICE static uint32_t ReadScales(const std::byte* field) {
    uint32_t word = 0;
    if constexpr (kBytes == 1) word = LoadCached<uint8_t>(field);
    if constexpr (kBytes == 2) word = LoadCached<uint16_t>(field);
    if constexpr (kBytes == 4) word = LoadCached<uint32_t>(field);
    return word;
  }

  // The first kBytes of `words`.
  template <int kBytes>
  PLIMSOLL_DEVICE static void WriteField(std::byte* field, const uint4& words) {
    if constexpr (kBytes == 16) {
      Store(field, words);
    } else if constexpr (kBytes == 8) {
      Store(field, uint2{words.x, words.y});
    } else if constexpr (kBytes == 1) {
      Store(field, static_cast<uint8_t>(words.x));
    } else {
      for (int i = 0; 2 * i < kBytes; ++i) {
        Store(field + 2 * i, static_cast<uint16_t>(WordOf(words, i / 2) >> (i % 2 * 16)));
      }
    }
  }
};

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

// Eight values of each row, of a matrix of any type, from a column that is a multiple of 8.
template <int kRows>
PLIMSOLL_DEVICE void ReadWeights(const PackedMatrix& matrix, const int (&rows)[kRows], int column,
                                 int64_t shift_bytes, float (&values)[kRows][8]) {
  ForFloatType(matrix.type, [&](auto tag) {
    using Block = typename decltype(tag)::Block;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      EightFloats<Block>::ReadOnce(FloatAt<Block>(matrix, rows[row], column, shift_bytes))
          .Unpack(values[row]);
    }
  });
  ForQuantizedType(matrix.type, [&](auto tag) {
    const int quarter = column / 8 % 4;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const uint32_t index = FirstGroup(matrix, rows[row]) + column / kGroupValues;
      const auto group = Group<typename decltype(tag)::Block>::Read(matrix, index, shift_bytes);
      const GroupScales scales = group.Scales(index);
      const float scale = quarter < 2 ? scales.scale[0] : scales.scale[1];
      const float offset = quarter < 2 ? scales.offset[0] : scales.offset[1];
#pragma unroll
      for (int word = 0; word < 2; ++word) {
        const uint32_t bytes = WordOf({group.Bytes(word), group.Bytes(word + 2),
                                       group.Bytes(word + 4), group.Bytes(word + 6)},
                                      quarter);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          values[row][4 * word + i] = scale * SignedByte(bytes, i) + offset;
      }
    }
  });
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_COMMON_WEIGHTS_CUH_
