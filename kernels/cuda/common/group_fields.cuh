// The bits of a group of 32 quantised values, as the device keeps them: its quants and its scales,
// each with how it is made from a file's block and how it is used. planes.cuh says where they lie.
#ifndef PLIMSOLL_KERNELS_CUDA_COMMON_GROUP_FIELDS_CUH_
#define PLIMSOLL_KERNELS_CUDA_COMMON_GROUP_FIELDS_CUH_

#include <cstddef>
#include <cstdint>

#include "kernels/blocks.h"
#include "kernels/cuda/common/kernel.cuh"

namespace plimsoll::cuda {

inline constexpr int kGroupValues = 32;
inline constexpr int kGroupsPerKBlock = 8;

// The bytes that the four nibbles in the low half of `codes` choose, by their low three bits.
PLIMSOLL_DEVICE uint32_t BytesAmong(uint64_t bytes, uint32_t codes) {
  return __byte_perm(static_cast<uint32_t>(bytes), static_cast<uint32_t>(bytes >> 32),
                     codes & 0x7777);
}

// The same among 16 levels.
PLIMSOLL_DEVICE uint32_t LevelsOf(uint32_t codes, uint64_t low, uint64_t high) {
  return __byte_perm(BytesAmong(low, codes), BytesAmong(high, codes),
                     0x3210 | ((codes >> 1) & 0x4444));
}

template <typename Block>
struct GroupQuants {
  static constexpr int kBits = Block::kBits;
  static constexpr int kLowBytes = kBits < 4 ? 8 : 16;
  static constexpr int kHighBytes = 4 * kBits - kLowBytes;
  // Quants of 3 and 6 bits sit at the top of their bytes, where their sign needs no extending.
  static constexpr int kMultiple = kBits == 3 ? 32 : kBits == 6 ? 4 : 1;
  // Other narrow quants are used unsigned, which is cheaper than taking their zero off.
  static constexpr bool kUnsigned = kBits < 8 && kMultiple == 1 && !Block::kHasLevels;

  uint4 low;
  uint4 high;

  // Values 4i to 4i + 3 as signed bytes, for a constant i.
  PLIMSOLL_DEVICE uint32_t Bytes(int i) const {
    if constexpr (kBits == 8) {
      return i < 4 ? WordOf(low, i) : WordOf(high, i - 4);
    } else if constexpr (Block::kHasLevels) {
      return LevelsOf(WordOf(low, i / 2) >> (i % 2 * 16), kLowLevels, kHighLevels);
    } else if constexpr (kBits == 2) {
      return MoveBits<2>(WordOf(low, i / 4), i % 4 * 2, 0);
    } else if constexpr (kBits == 3) {
      return MoveBits<2>(WordOf(low, i / 4), i % 4 * 2, 5) | MoveBits<1>(high.x, i, 7);
    } else if constexpr (kBits == 6) {
      return MoveBits<4>(WordOf(low, i / 2), i % 2 * 4, 2) |
             MoveBits<2>(WordOf(high, i / 4), i % 4 * 2, 6);
    } else {
      const uint32_t bytes = MoveBits<4>(WordOf(low, i / 2), i % 2 * 4, 0);
      return kBits == 4 ? bytes : bytes | MoveBits<1>(high.x, i, 4);
    }
  }

  template <typename Source>
  PLIMSOLL_DEVICE static GroupQuants From(const Source& block, int group) {
    uint32_t low[4] = {}, high[4] = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      uint32_t quants = block.Quants4(group * kGroupValues + 4 * i);
      // A signed quant is the file's with its top bit flipped.
      if constexpr (!kUnsigned && !Block::kHasLevels) quants ^= 0x01010101u << (kBits - 1);
      if constexpr (kBits == 8) {
        (i < 4 ? low : high)[i % 4] = quants;
      } else if constexpr (Block::kHasLevels) {
        low[i / 2] |= (__byte_perm(quants | quants >> 4, 0, 0x4420)) << (i % 2 * 16);
      } else if constexpr (kBits < 4) {
        low[i / 4] |= MoveBits<2>(quants, 0, i % 4 * 2);
        high[0] |= MoveBits<1>(quants, 2, i);
      } else {
        low[i / 2] |= MoveBits<4>(quants, 0, i % 2 * 4);
        if constexpr (kBits == 5) high[0] |= MoveBits<1>(quants, 4, i);
        if constexpr (kBits == 6) high[i / 4] |= MoveBits<2>(quants, 4, i % 4 * 2);
      }
    }
    return {{low[0], low[1], low[2], low[3]}, {high[0], high[1], high[2], high[3]}};
  }

 private:
  // In each byte, moves kCount bits from bit `from` up to bit `to` up, and clears the others.
  template <int kCount>
  PLIMSOLL_DEVICE static uint32_t MoveBits(uint32_t word, int from, int to) {
    const uint32_t mask = ((1u << kCount) - 1) * 0x01010101u << to;
    return (from < to ? word << (to - from) : word >> (from - to)) & mask;
  }
};

// In each half of a group, a value is scale * byte + offset.
struct GroupScales {
  float scale[2];
  float offset[2];
};

// The scales as stored: a group's own, and those that the eight groups of a K block share.
struct ScaleBits {
  uint32_t own;
  uint2 shared;
};

PLIMSOLL_DEVICE float HalfOf(uint32_t pair, int half) {
  return F16ToFloat(static_cast<uint16_t>(pair >> (16 * half)));
}

// The block's scale and offset, as a pair of F16.
template <typename Block>
PLIMSOLL_DEVICE uint32_t FactorsOf(const Block& block) {
  return block.scale | uint32_t{FloatToF16(block.Offset())} << 16;
}

// Each format says how many bytes of ScaleBits it keeps, and converts. `group` is within the block.
// This one is for blocks of one group.
template <typename Block>
struct ScaleFormat {
  static constexpr int kOwnBytes = Block::kHasOffset ? 4 : 2, kSharedBytes = 0;

  template <typename Source>
  PLIMSOLL_DEVICE static ScaleBits Encode(const Source& block, int /*group*/) {
    return {FactorsOf(block), {}};
  }
  PLIMSOLL_DEVICE static GroupScales Decode(const ScaleBits& bits, uint32_t /*group*/) {
    const float scale = HalfOf(bits.own, 0);
    float offset = GroupQuants<Block>::kUnsigned ? scale * -Block::kZero : 0;
    if constexpr (Block::kHasOffset) offset = HalfOf(bits.own, 1);
    return {{scale, scale}, {offset, offset}};
  }
};

// A group's byte holds its 6-bit scale and the low 2 bits of its minimum. The block holds the two
// factors, then the high 4 bits of each minimum.
template <typename Block>
requires(Block::kType == TensorType::kQ4_K ||
         Block::kType == TensorType::kQ5_K) struct ScaleFormat<Block> {
  static constexpr int kOwnBytes = 1, kSharedBytes = 8;

  template <typename Source>
  PLIMSOLL_DEVICE static ScaleBits Encode(const Source& block, int group) {
    uint32_t tops = 0;
    for (int g = 0; g < kGroupsPerKBlock; ++g) {
      tops |= static_cast<uint32_t>(block.GroupOffset(g) >> 2) << (4 * g);
    }
    return {static_cast<uint32_t>(block.GroupScale(group) | (block.GroupOffset(group) & 3) << 6),
            {FactorsOf(block), tops}};
  }
  PLIMSOLL_DEVICE static GroupScales Decode(const ScaleBits& bits, uint32_t group) {
    const uint32_t top = (bits.shared.y >> (4 * group)) & 15;
    const float scale = HalfOf(bits.shared.x, 0) * static_cast<float>(bits.own & 63);
    const float offset = HalfOf(bits.shared.x, 1) * static_cast<float>(top << 2 | bits.own >> 6);
    return {{scale, scale}, {offset, offset}};
  }
};

// A signed byte for each half.
template <>
struct ScaleFormat<BlockQ6_K> {
  static constexpr int kOwnBytes = 2, kSharedBytes = 2;

  template <typename Source>
  PLIMSOLL_DEVICE static ScaleBits Encode(const Source& block, int group) {
    const auto byte = [&](int half) { return block.GroupScale(2 * group + half) & 0xffu; };
    return {byte(0) | byte(1) << 8, {block.scale, 0}};
  }
  PLIMSOLL_DEVICE static GroupScales Decode(const ScaleBits& bits, uint32_t /*group*/) {
    const float factor = HalfOf(bits.shared.x, 0) / GroupQuants<BlockQ6_K>::kMultiple;
    return {{factor * SignedByte(bits.own, 0), factor * SignedByte(bits.own, 1)}, {0, 0}};
  }
};

// A byte for each half, as in the file.
template <>
struct ScaleFormat<BlockQ2_K> {
  static constexpr int kOwnBytes = 2, kSharedBytes = 4;

  template <typename Source>
  PLIMSOLL_DEVICE static ScaleBits Encode(const Source& block, int group) {
    const auto byte = [&](int g) {
      return static_cast<uint32_t>(block.GroupScale(g) | block.GroupOffset(g) << 4);
    };
    return {byte(2 * group) | byte(2 * group + 1) << 8, {FactorsOf(block), 0}};
  }
  PLIMSOLL_DEVICE static GroupScales Decode(const ScaleBits& bits, uint32_t /*group*/) {
    const auto nibble = [&](int i) { return static_cast<float>((bits.own >> (4 * i)) & 15); };
    const float scale = HalfOf(bits.shared.x, 0), offset = HalfOf(bits.shared.x, 1);
    return {{scale * nibble(0), scale * nibble(2)}, {offset * nibble(1), offset * nibble(3)}};
  }
};

// The two halves' 6-bit scales make 12 bits, of which the group's byte holds the low 8. The block
// holds the high 4 of each group, then its factor.
template <>
struct ScaleFormat<BlockQ3_K> {
  static constexpr int kOwnBytes = 1, kSharedBytes = 6;

  template <typename Source>
  PLIMSOLL_DEVICE static ScaleBits Encode(const Source& block, int group) {
    const auto both = [&](int g) {
      return (block.GroupScale(2 * g) & 63u) | (block.GroupScale(2 * g + 1) & 63u) << 6;
    };
    uint32_t tops = 0;
    for (int g = 0; g < kGroupsPerKBlock; ++g) tops |= both(g) >> 8 << (4 * g);
    return {both(group) & 0xff, {tops, block.scale}};
  }
  // Six bytes are too ill aligned for one load, so `shared.x` has only this group's 16 bits.
  PLIMSOLL_DEVICE static GroupScales Decode(const ScaleBits& bits, uint32_t group) {
    const uint32_t both = bits.own | bits.shared.x >> (group % 4 * 4) << 8;
    // Each scale is moved to the top of a byte, which makes it four times too large.
    const float factor = HalfOf(bits.shared.y, 0) / (4 * GroupQuants<BlockQ3_K>::kMultiple);
    return {{factor * SignedByte(both << 2, 0), factor * SignedByte((both >> 4) & 0xfc, 0)},
            {0, 0}};
  }
};

// The block holds its factor, then eight 6-bit scales.
template <>
struct ScaleFormat<BlockIQ4_XS> {
  static constexpr int kOwnBytes = 0, kSharedBytes = 8;

  template <typename Source>
  PLIMSOLL_DEVICE static ScaleBits Encode(const Source& block, int /*group*/) {
    uint64_t all = block.scale;
    for (int g = 0; g < kGroupsPerKBlock; ++g) {
      all |= uint64_t{block.GroupScale(g) & 63u} << (16 + 6 * g);
    }
    return {0, {static_cast<uint32_t>(all), static_cast<uint32_t>(all >> 32)}};
  }
  PLIMSOLL_DEVICE static GroupScales Decode(const ScaleBits& bits, uint32_t group) {
    const uint64_t all = uint64_t{bits.shared.y} << 32 | bits.shared.x;
    const uint32_t four_times = static_cast<uint32_t>(all >> (14 + 6 * group)) & 0xfc;
    const float scale = HalfOf(bits.shared.x, 0) / 4 * SignedByte(four_times, 0);
    return {{scale, scale}, {0, 0}};
  }
};

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_COMMON_GROUP_FIELDS_CUH_
