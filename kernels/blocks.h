// One definition for each tensor type: a block as files store it, and how it unpacks. Kernels on
// both back ends are templates over these structs. The codebook types and those of 4- and 8-bit
// floats are in headers of their own, which this one includes.
//
// Every block has kType, kKind, kValues and kQuantized, and ValueOf(block, i) is its value i.
// A block of kind kQuants falls into groups of kGroupValues, and value i, in group g, is
//
//   Scale() * GroupScale(g) * (QuantOf(block, i) - kZero) + Offset() * GroupOffset(g)
//
// where a quant is an unsigned integer of kBits bits. Quants4(i), for i a multiple of 4, gives
// quants i to i + 3, a byte each, the first lowest. With kHasLevels, LevelOf(quant) stands in for
// quant - kZero. Blocks need only 2-byte alignment (F32: 4).
// A group's scale and offset take kGroupBits bits each (0: always 1), from kMinGroupScale up.
// The types that a KV cache may hold also have From(values), which encodes kValues floats.
#ifndef PLIMSOLL_KERNELS_BLOCKS_H_
#define PLIMSOLL_KERNELS_BLOCKS_H_

#include <cmath>
#include <cstdint>

#include "base/arithmetic.h"
#include "base/half.h"
#include "kernels/block_kind.h"
#include "kernels/codebook_blocks.h"
#include "kernels/minifloat_blocks.h"
#include "model/tensor_type.h"

namespace plimsoll {

// The 16 unevenly spaced values of IQ4_NL and IQ4_XS, a signed byte each, the first lowest:
// -127 -104 -83 -65 -49 -35 -22 -10, and 1 13 25 38 53 69 89 113.
inline constexpr uint64_t kLowLevels = 0xf6eaddcfbfad9881;
inline constexpr uint64_t kHighLevels = 0x7159453526190d01;

PLIMSOLL_HOST_DEVICE constexpr int LevelOf(int quant) {
  return static_cast<int8_t>((quant < 8 ? kLowLevels : kHighLevels) >> (quant % 8 * 8));
}

namespace block_internal {

PLIMSOLL_HOST_DEVICE inline uint32_t Word(const uint16_t* pairs, int byte) {
  return pairs[byte / 2] | uint32_t{pairs[byte / 2 + 1]} << 16;
}

// Four bytes from `byte` on, each cut down to `bits` bits from bit `shift` up.
PLIMSOLL_HOST_DEVICE inline uint32_t Fields(const uint16_t* pairs, int byte, int shift, int bits) {
  return (Word(pairs, byte) >> shift) & (((1u << bits) - 1) * 0x01010101u);
}

// In a block of 32, the low nibbles of 16 bytes come first and then the high ones.
PLIMSOLL_HOST_DEVICE inline uint32_t Nibbles(const uint16_t* pairs, int i) {
  return Fields(pairs, i % 16, i / 16 * 4, 4);
}

// Bits i to i + 3 of a 32-bit mask, each moved to bit 4 of its own byte.
PLIMSOLL_HOST_DEVICE inline uint32_t FifthBits(const uint16_t* mask, int i) {
  return ((((Word(mask, 0) >> i) & 0xfu) * 0x00204081u) & 0x01010101u) << 4;
}

template <TensorType kTensorType>
struct FloatBlock {
  static constexpr TensorType kType = kTensorType;
  static constexpr BlockKind kKind = BlockKind::kFloat;
  static constexpr bool kQuantized = false;
  static constexpr int kValues = 1;
};

// What a block with one group and no offset leaves unsaid.
template <TensorType kTensorType, int kQuantBits, int kQuantZero, int kBlockValues,
          int kValuesInGroup>
struct QuantTraits {
  static constexpr TensorType kType = kTensorType;
  static constexpr BlockKind kKind = BlockKind::kQuants;
  static constexpr bool kQuantized = true;
  static constexpr int kValues = kBlockValues;
  static constexpr int kGroupValues = kValuesInGroup;
  static constexpr int kGroups = kValues / kGroupValues;
  static constexpr int kBits = kQuantBits;
  static constexpr int kZero = kQuantZero;
  static constexpr bool kHasOffset = kZero == 0;
  static constexpr bool kHasLevels = false;
  static constexpr int kGroupBits = 0;
  static constexpr int kMinGroupScale = 0;

  PLIMSOLL_HOST_DEVICE int GroupScale(int /*group*/) const { return 1; }
  PLIMSOLL_HOST_DEVICE float Offset() const { return 0; }
  PLIMSOLL_HOST_DEVICE int GroupOffset(int /*group*/) const { return 1; }
};

// A block that starts with its scale.
template <TensorType kTensorType, int kQuantBits, int kQuantZero, int kBlockValues = 32>
struct QuantBlock : QuantTraits<kTensorType, kQuantBits, kQuantZero, kBlockValues, 32> {
  uint16_t scale;  // F16

  PLIMSOLL_HOST_DEVICE float Scale() const { return F16ToFloat(scale); }
};

template <TensorType kTensorType, int kBlockValues>
struct LevelBlock : QuantBlock<kTensorType, 4, 0, kBlockValues> {
  static constexpr bool kHasOffset = false;
  static constexpr bool kHasLevels = true;
};

// For each 128 values, 32 bytes of four 2-bit fields.
PLIMSOLL_HOST_DEVICE inline uint32_t Crumbs(const uint16_t* pairs, int i) {
  return Fields(pairs, i / 128 * 32 + i % 32, i / 32 % 4 * 2, 2);
}

// Q4_K and Q5_K start alike: eight 6-bit scales and eight 6-bit minimums in 12 bytes.
template <TensorType kTensorType, int kQuantBits>
struct SuperBlock : QuantBlock<kTensorType, kQuantBits, 0, 256> {
  static constexpr int kGroupBits = 6;

  uint16_t minimum;  // F16
  uint8_t groups[12];

  PLIMSOLL_HOST_DEVICE float Offset() const { return -F16ToFloat(minimum); }
  PLIMSOLL_HOST_DEVICE int GroupScale(int g) const {
    return g < 4 ? groups[g] & 63 : (groups[g + 4] & 15) | (groups[g - 4] >> 6 << 4);
  }
  PLIMSOLL_HOST_DEVICE int GroupOffset(int g) const {
    return g < 4 ? groups[g + 4] & 63 : (groups[g + 4] >> 4) | (groups[g] >> 6 << 4);
  }
};

// Of 32 values, the first of the largest magnitude, with its sign.
PLIMSOLL_HOST_DEVICE inline float Extreme(const float* values) {
  float extreme = 0;
  for (int i = 0; i < 32; ++i) {
    // A NaN is kept, so that it reaches the scale and is not hidden.
    if (fabsf(values[i]) > fabsf(extreme) || values[i] != values[i]) extreme = values[i];
  }
  return extreme;
}

}  // namespace block_internal

struct BlockF32 : block_internal::FloatBlock<TensorType::kF32> {
  float value;
  PLIMSOLL_HOST_DEVICE float Value() const { return value; }
};

struct BlockF16 : block_internal::FloatBlock<TensorType::kF16> {
  uint16_t bits;
  PLIMSOLL_HOST_DEVICE float Value() const { return F16ToFloat(bits); }
  PLIMSOLL_HOST_DEVICE static BlockF16 From(const float* values) {
    return {{}, FloatToF16(*values)};
  }
};

struct BlockBF16 : block_internal::FloatBlock<TensorType::kBF16> {
  uint16_t bits;
  PLIMSOLL_HOST_DEVICE float Value() const { return Bf16ToFloat(bits); }
  PLIMSOLL_HOST_DEVICE static BlockBF16 From(const float* values) {
    return {{}, FloatToBf16(*values)};
  }
};

struct BlockQ4_0 : block_internal::QuantBlock<TensorType::kQ4_0, 4, 8> {
  uint16_t nibbles[8];

  PLIMSOLL_HOST_DEVICE uint32_t Quants4(int i) const { return block_internal::Nibbles(nibbles, i); }
  PLIMSOLL_HOST_DEVICE static BlockQ4_0 From(const float* values) {
    const float step = block_internal::Extreme(values) / -8;
    const float inverse = fabsf(step) > 1e-30f ? 1 / step : 0;
    BlockQ4_0 block{};
    block.scale = FloatToF16(step);
    for (int i = 0; i < kValues; ++i) {
      const int quant = static_cast<int>(fminf(values[i] * inverse + 8.5f, 15));
      block.nibbles[i % 16 / 2] |= quant << (i % 2 * 8 + i / 16 * 4);
    }
    return block;
  }
};

struct BlockQ4_1 : block_internal::QuantBlock<TensorType::kQ4_1, 4, 0> {
  uint16_t offset;  // F16
  uint16_t nibbles[8];

  PLIMSOLL_HOST_DEVICE float Offset() const { return F16ToFloat(offset); }
  PLIMSOLL_HOST_DEVICE uint32_t Quants4(int i) const { return block_internal::Nibbles(nibbles, i); }
};

struct BlockQ5_0 : block_internal::QuantBlock<TensorType::kQ5_0, 5, 16> {
  uint16_t high_bits[2];
  uint16_t nibbles[8];

  PLIMSOLL_HOST_DEVICE uint32_t Quants4(int i) const {
    return block_internal::Nibbles(nibbles, i) | block_internal::FifthBits(high_bits, i);
  }
};

struct BlockQ5_1 : block_internal::QuantBlock<TensorType::kQ5_1, 5, 0> {
  uint16_t offset;  // F16
  uint16_t high_bits[2];
  uint16_t nibbles[8];

  PLIMSOLL_HOST_DEVICE float Offset() const { return F16ToFloat(offset); }
  PLIMSOLL_HOST_DEVICE uint32_t Quants4(int i) const {
    return block_internal::Nibbles(nibbles, i) | block_internal::FifthBits(high_bits, i);
  }
};

struct BlockQ8_0 : block_internal::QuantBlock<TensorType::kQ8_0, 8, 128> {
  uint16_t bytes[16];  // Signed: a quant with its top bit flipped.

  PLIMSOLL_HOST_DEVICE uint32_t Quants4(int i) const {
    return block_internal::Word(bytes, i) ^ 0x80808080u;
  }
  PLIMSOLL_HOST_DEVICE static BlockQ8_0 From(const float* values) {
    const float step = fabsf(block_internal::Extreme(values)) / 127;
    const float inverse = step > 1e-30f ? 1 / step : 0;
    BlockQ8_0 block{};
    block.scale = FloatToF16(step);
    for (int i = 0; i < kValues; ++i) {
      const int quant = static_cast<int>(fminf(roundf(values[i] * inverse), 127));
      block.bytes[i / 2] |= (quant & 0xff) << (i % 2 * 8);
    }
    return block;
  }
};

struct BlockQ2_K : block_internal::QuantTraits<TensorType::kQ2_K, 2, 0, 256, 16> {
  static constexpr int kGroupBits = 4;

  uint8_t groups[16];  // The scale in the low nibble, and the minimum in the high.
  uint16_t crumbs[32];
  uint16_t scale;    // F16
  uint16_t minimum;  // F16

  PLIMSOLL_HOST_DEVICE float Scale() const { return F16ToFloat(scale); }
  PLIMSOLL_HOST_DEVICE int GroupScale(int g) const { return groups[g] & 15; }
  PLIMSOLL_HOST_DEVICE float Offset() const { return -F16ToFloat(minimum); }
  PLIMSOLL_HOST_DEVICE int GroupOffset(int g) const { return groups[g] >> 4; }
  PLIMSOLL_HOST_DEVICE uint32_t Quants4(int i) const { return block_internal::Crumbs(crumbs, i); }
};

struct BlockQ3_K : block_internal::QuantTraits<TensorType::kQ3_K, 3, 4, 256, 16> {
  static constexpr int kGroupBits = 6;
  static constexpr int kMinGroupScale = -32;

  uint16_t high_bits[16];  // Bit n of each byte belongs to values 32n to 32n + 31.
  uint16_t crumbs[32];
  uint8_t groups[12];  // Eight bytes of low nibbles, then four of 2-bit tops.
  uint16_t scale;      // F16

  PLIMSOLL_HOST_DEVICE float Scale() const { return F16ToFloat(scale); }
  PLIMSOLL_HOST_DEVICE int GroupScale(int g) const {
    const int top = (groups[8 + g % 4] >> (g / 4 * 2)) & 3;
    return (((groups[g % 8] >> (g / 8 * 4)) & 15) | top << 4) + kMinGroupScale;
  }
  PLIMSOLL_HOST_DEVICE uint32_t Quants4(int i) const {
    return block_internal::Crumbs(crumbs, i) | block_internal::Fields(high_bits, i % 32, i / 32, 1)
                                                   << 2;
  }
};

struct BlockQ4_K : block_internal::SuperBlock<TensorType::kQ4_K, 4> {
  uint16_t nibbles[64];  // 32 bytes hold two groups: one in the low nibbles, the next in the high.

  PLIMSOLL_HOST_DEVICE uint32_t Quants4(int i) const {
    return block_internal::Fields(nibbles, i / 64 * 32 + i % 32, i / 32 % 2 * 4, 4);
  }
};

struct BlockQ5_K : block_internal::SuperBlock<TensorType::kQ5_K, 5> {
  uint16_t high_bits[16];  // Bit g of each byte belongs to group g.
  uint16_t nibbles[64];    // As in Q4_K.

  PLIMSOLL_HOST_DEVICE uint32_t Quants4(int i) const {
    return block_internal::Fields(nibbles, i / 64 * 32 + i % 32, i / 32 % 2 * 4, 4) |
           block_internal::Fields(high_bits, i % 32, i / 32, 1) << 4;
  }
};

struct BlockQ6_K : block_internal::QuantTraits<TensorType::kQ6_K, 6, 32, 256, 16> {
  static constexpr int kGroupBits = 8;
  static constexpr int kMinGroupScale = -128;

  uint16_t nibbles[64];  // For each 128 values, 64 bytes: low nibbles, then high.
  uint16_t high_bits[32];
  int8_t groups[16];
  uint16_t scale;  // F16

  PLIMSOLL_HOST_DEVICE float Scale() const { return F16ToFloat(scale); }
  PLIMSOLL_HOST_DEVICE int GroupScale(int g) const { return groups[g]; }
  PLIMSOLL_HOST_DEVICE uint32_t Quants4(int i) const {
    return block_internal::Fields(nibbles, i / 128 * 64 + i % 64, i / 64 % 2 * 4, 4) |
           block_internal::Crumbs(high_bits, i) << 4;
  }
};

struct BlockIQ4_NL : block_internal::LevelBlock<TensorType::kIQ4_NL, 32> {
  uint16_t nibbles[8];

  PLIMSOLL_HOST_DEVICE uint32_t Quants4(int i) const { return block_internal::Nibbles(nibbles, i); }
};

struct BlockIQ4_XS : block_internal::LevelBlock<TensorType::kIQ4_XS, 256> {
  static constexpr int kGroupBits = 6;
  static constexpr int kMinGroupScale = -32;

  uint16_t group_tops;   // Two bits of each group's scale.
  uint8_t groups[4];     // Its low nibble.
  uint16_t nibbles[64];  // Each group's as in IQ4_NL.

  PLIMSOLL_HOST_DEVICE int GroupScale(int g) const {
    const int top = (group_tops >> (2 * g)) & 3;
    return (((groups[g / 2] >> (g % 2 * 4)) & 15) | top << 4) + kMinGroupScale;
  }
  PLIMSOLL_HOST_DEVICE uint32_t Quants4(int i) const {
    return block_internal::Nibbles(nibbles + i / 32 * 8, i % 32);
  }
};

// What a block's scales multiply.
template <typename Block>
PLIMSOLL_HOST_DEVICE constexpr int Centred(int quant) {
  return Block::kHasLevels ? LevelOf(quant) : quant - Block::kZero;
}

template <typename Block>
PLIMSOLL_HOST_DEVICE inline int QuantOf(const Block& block, int i) {
  return (block.Quants4(i & ~3) >> (i % 4 * 8)) & 0xff;
}

template <typename Block>
requires(Block::kKind == BlockKind::kFloat ||
         Block::kKind == BlockKind::kQuants) PLIMSOLL_HOST_DEVICE
    inline float ValueOf(const Block& block, [[maybe_unused]] int i) {
  if constexpr (Block::kQuantized) {
    const int group = i / Block::kGroupValues;
    const float scaled = block.Scale() * static_cast<float>(block.GroupScale(group)) *
                         static_cast<float>(Centred<Block>(QuantOf(block, i)));
    if constexpr (!Block::kHasOffset) return scaled;
    return scaled + block.Offset() * static_cast<float>(block.GroupOffset(group));
  } else {
    return block.Value();
  }
}

// Value `column` of a row of blocks.
template <typename Block>
PLIMSOLL_HOST_DEVICE inline float ValueAt(const Block* row, int column) {
  return ValueOf(row[column / Block::kValues], column % Block::kValues);
}

template <typename BlockType>
struct BlockTag {
  using Block = BlockType;
  static_assert(sizeof(Block) == InfoOf(Block::kType).block_bytes);
  static_assert(Block::kValues == InfoOf(Block::kType).block_values);
};

// Returns visit(BlockTag<Block>{}) for the block of `type`, which is one of `First, Rest...`.
template <typename First, typename... Rest, typename Visitor>
decltype(auto) VisitAmong(TensorType type, Visitor&& visit) {
  if (type == First::kType) return visit(BlockTag<First>{});
  if constexpr (sizeof...(Rest) > 0) {
    return VisitAmong<Rest...>(type, visit);
  } else {
    __builtin_trap();
  }
}

// Use as VisitBlock(type, [&](auto tag) { using Block = typename decltype(tag)::Block; ... }).
template <typename Visitor>
decltype(auto) VisitBlock(TensorType type, Visitor&& visit) {
  return VisitAmong<BlockF32, BlockF16, BlockBF16, BlockQ4_0, BlockQ4_1, BlockQ5_0, BlockQ5_1,
                    BlockQ8_0, BlockQ4_K, BlockQ5_K, BlockQ6_K, BlockQ2_K, BlockQ3_K, BlockIQ4_NL,
                    BlockIQ4_XS, BlockIQ3_S, BlockIQ3_XXS, BlockIQ2_S, BlockIQ2_XS, BlockIQ2_XXS,
                    BlockIQ1_M, BlockIQ1_S, BlockMXFP4, BlockNVFP4, BlockFP8>(type, visit);
}

// The same over kKvTypes.
template <typename Visitor>
decltype(auto) VisitKvBlock(TensorType type, Visitor&& visit) {
  return VisitAmong<BlockF16, BlockBF16, BlockQ8_0, BlockQ4_0>(type, visit);
}

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_BLOCKS_H_
