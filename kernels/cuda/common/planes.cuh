// How weights lie on the device. A float matrix is as the file has it. A quantised one is cut into
// groups of 32 values, numbered row by row, and each field of a group goes into an array of its
// own, a plane. One thread reads one group, so a warp's loads are wide, aligned and adjacent.
//
//   Plane         Holds                                                Bytes
//   kLowBits      2 or 4 bits of each quant; Q8_0: the first 16 quants  8 or 16 a group
//   kHighBits     the other bits                                        0, 4, 8 or 16 a group
//   kGroupScales  scale and offset                                      0, 1, 2 or 4 a group
//   kBlockScales  what the 8 groups of a K block share                  0 to 8 a block
//
// shared_groups.cuh has the planes of the codebook types and FP4. FP8 has its bytes in kLowBits and
// its factors in kBlockScales.
#ifndef PLIMSOLL_KERNELS_CUDA_COMMON_PLANES_CUH_
#define PLIMSOLL_KERNELS_CUDA_COMMON_PLANES_CUH_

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
  CodebookFormat codebook;  // For a type of that kind.
};

PackedMatrix ViewPlanes(const Matrix& matrix);

PLIMSOLL_DEVICE std::byte* FieldAt(const PackedMatrix& matrix, Plane plane, uint64_t field,
                                   int field_bytes, int64_t shift_bytes = 0) {
  return matrix.planes[plane] + shift_bytes + field * field_bytes;
}

// Eight of a group's values as signed bytes, and the whole group's scales.
struct GroupQuarter {
  uint32_t bytes[2];
  GroupScales scales;
};

// One group in registers. Read only issues loads. Open does what is needed once, however many
// tokens the group meets, and gives an Opened, which has Bytes and Scales.
template <typename Block>
struct Group {
  using Opened = Group;
  using Quants = GroupQuants<Block>;
  using Format = ScaleFormat<Block>;
  static constexpr int kMostInFlight = 4;
  static constexpr bool kHasHalves = Block::kGroupValues < kGroupValues;
  static constexpr bool kHasOffset = Quants::kUnsigned;
  static_assert((4 * Block::kBits + Format::kOwnBytes) * (Block::kValues / kGroupValues) +
                    Format::kSharedBytes ==
                sizeof(Block));

  Quants quants;
  ScaleBits scales;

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

  PLIMSOLL_DEVICE const Opened& Open(const PackedMatrix& /*matrix*/) const { return *this; }
  PLIMSOLL_DEVICE uint32_t Bytes(int i) const { return quants.Bytes(i); }

  // `index` is the one that the group was read with, give or take whole blocks.
  PLIMSOLL_DEVICE GroupScales Scales(uint32_t index) const {
    return Format::Decode(scales, index % kGroupsPerKBlock);
  }

  PLIMSOLL_DEVICE GroupQuarter Quarter(const PackedMatrix& /*matrix*/, uint32_t index,
                                       int quarter) const {
    return {{WordOf({Bytes(0), Bytes(2), Bytes(4), Bytes(6)}, quarter),
             WordOf({Bytes(1), Bytes(3), Bytes(5), Bytes(7)}, quarter)},
            Scales(index)};
  }

  // Packs group `index` out of the file's block that holds it, or out of a view with the same
  // members.
  template <typename Source>
  PLIMSOLL_DEVICE static void Write(const PackedMatrix& matrix, uint32_t index,
                                    const Source& block) {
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
      return FieldAt(matrix, plane, field, bytes, shift_bytes);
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

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_COMMON_PLANES_CUH_
