// The blocks of the codebook types, as files store them. kernels/codebook_format.h explains the
// fields that each gives, all numbered from the start of the block:
//
//   Factor()          F16
//   Index(entry)      into the type's codebook
//   Flips(octet)      for values 8 * octet to 8 * octet + 7, the first lowest
//   ScaleCode(part)   for a group, or for half of one
#ifndef PLIMSOLL_KERNELS_CODEBOOK_BLOCKS_H_
#define PLIMSOLL_KERNELS_CODEBOOK_BLOCKS_H_

#include <cstdint>

#include "base/half.h"
#include "kernels/block_kind.h"
#include "kernels/codebook_format.h"
#include "kernels/codebooks.h"
#include "model/tensor_type.h"

namespace plimsoll {
namespace block_internal {

// 8 25 43, and their negatives.
inline constexpr uint64_t kIq2Levels = 0x2b1908, kIq2Flipped = 0xd5e7f8;
// In eighths: -1 0 1 plus an eighth, and less an eighth.
inline constexpr uint64_t kIq1Levels = 0x0901f9, kIq1Flipped = 0x07fff7;

template <TensorType kTensorType>
struct CodebookTraits {
  static constexpr TensorType kType = kTensorType;
  static constexpr BlockKind kKind = BlockKind::kCodebook;
  static constexpr bool kQuantized = true;
  static constexpr int kValues = kCodebookBlockValues;
};

// A block that starts with its factor.
template <TensorType kTensorType>
struct CodebookBlock : CodebookTraits<kTensorType> {
  uint16_t scale;

  PLIMSOLL_HOST_DEVICE uint16_t Factor() const { return scale; }
};

// Field `i` of an array of fields of kBits bits, the first lowest.
template <int kBits>
PLIMSOLL_HOST_DEVICE inline uint32_t FieldOf(const uint8_t* bytes, int i) {
  return bytes[i * kBits / 8] >> (i * kBits % 8) & ((1u << kBits) - 1);
}

// Seven bits, and an eighth that makes the number of ones even.
PLIMSOLL_HOST_DEVICE inline uint32_t WithParity(uint32_t seven) {
  return seven | (0x6996u >> ((seven ^ seven >> 4) & 15) & 1) << 7;
}

// Of a group in IQ2_XXS and IQ3_XXS: four times seven signs, then the scale code.
struct SignsAndScale {
  uint16_t low, high;

  PLIMSOLL_HOST_DEVICE uint32_t Flips(int octet) const {
    return WithParity((low | uint32_t{high} << 16) >> (7 * octet) & 127);
  }
  PLIMSOLL_HOST_DEVICE uint32_t ScaleCode() const { return high >> 12; }
};

}  // namespace block_internal

struct BlockIQ3_S : block_internal::CodebookBlock<TensorType::kIQ3_S> {
  // The levels are the odd numbers up to 15.
  static constexpr CodebookFormat kFormat = {.first_entry = kIq3SEntries,
                                             .entry_values = 4,
                                             .high_bits = 1,
                                             .flip_bits = 32,
                                             .scale_bits = 4,
                                             .scales = 1,
                                             .unit = 1,
                                             .levels = 0x0f0d0b0907050301,
                                             .flipped_levels = 0xf1f3f5f7f9fbfdff};
  uint8_t lows[64];
  uint8_t highs[8];
  uint8_t signs[32];
  uint8_t codes[4];

  PLIMSOLL_HOST_DEVICE uint32_t Index(int i) const {
    return lows[i] | block_internal::FieldOf<1>(highs, i) << 8;
  }
  PLIMSOLL_HOST_DEVICE uint32_t Flips(int i) const { return signs[i]; }
  PLIMSOLL_HOST_DEVICE uint32_t ScaleCode(int i) const {
    return block_internal::FieldOf<4>(codes, i);
  }
};

struct BlockIQ3_XXS : block_internal::CodebookBlock<TensorType::kIQ3_XXS> {
  // The levels are 4 12 20 28 36 44 52 62.
  static constexpr CodebookFormat kFormat = {.first_entry = kIq3XxsEntries,
                                             .entry_values = 4,
                                             .high_bits = 0,
                                             .flip_bits = 28,
                                             .scale_bits = 4,
                                             .scales = 1,
                                             .unit = 0.25f,
                                             .levels = 0x3e342c241c140c04,
                                             .flipped_levels = 0xc2ccd4dce4ecf4fc};
  uint8_t indices[64];
  block_internal::SignsAndScale groups[8];

  PLIMSOLL_HOST_DEVICE uint32_t Index(int i) const { return indices[i]; }
  PLIMSOLL_HOST_DEVICE uint32_t Flips(int i) const { return groups[i / 4].Flips(i % 4); }
  PLIMSOLL_HOST_DEVICE uint32_t ScaleCode(int i) const { return groups[i].ScaleCode(); }
};

struct BlockIQ2_S : block_internal::CodebookBlock<TensorType::kIQ2_S> {
  static constexpr CodebookFormat kFormat = {.first_entry = kIq2SEntries,
                                             .entry_values = 8,
                                             .high_bits = 2,
                                             .flip_bits = 32,
                                             .scale_bits = 4,
                                             .scales = 2,
                                             .unit = 0.125f,
                                             .levels = block_internal::kIq2Levels,
                                             .flipped_levels = block_internal::kIq2Flipped};
  uint8_t lows[32];
  uint8_t signs[32];
  uint8_t highs[8];
  uint8_t codes[8];

  PLIMSOLL_HOST_DEVICE uint32_t Index(int i) const {
    return lows[i] | block_internal::FieldOf<2>(highs, i) << 8;
  }
  PLIMSOLL_HOST_DEVICE uint32_t Flips(int i) const { return signs[i]; }
  PLIMSOLL_HOST_DEVICE uint32_t ScaleCode(int i) const {
    return block_internal::FieldOf<4>(codes, i);
  }
};

struct BlockIQ2_XS : block_internal::CodebookBlock<TensorType::kIQ2_XS> {
  static constexpr CodebookFormat kFormat = {.first_entry = kIq2XsEntries,
                                             .entry_values = 8,
                                             .high_bits = 1,
                                             .flip_bits = 28,
                                             .scale_bits = 4,
                                             .scales = 2,
                                             .unit = 0.125f,
                                             .levels = block_internal::kIq2Levels,
                                             .flipped_levels = block_internal::kIq2Flipped};
  uint16_t octets[32];  // Nine bits of index, then seven signs.
  uint8_t codes[8];

  PLIMSOLL_HOST_DEVICE uint32_t Index(int i) const { return octets[i] & 511; }
  PLIMSOLL_HOST_DEVICE uint32_t Flips(int i) const {
    return block_internal::WithParity(octets[i] >> 9);
  }
  PLIMSOLL_HOST_DEVICE uint32_t ScaleCode(int i) const {
    return block_internal::FieldOf<4>(codes, i);
  }
};

struct BlockIQ2_XXS : block_internal::CodebookBlock<TensorType::kIQ2_XXS> {
  static constexpr CodebookFormat kFormat = {.first_entry = kIq2XxsEntries,
                                             .entry_values = 8,
                                             .high_bits = 0,
                                             .flip_bits = 28,
                                             .scale_bits = 4,
                                             .scales = 1,
                                             .unit = 0.125f,
                                             .levels = block_internal::kIq2Levels,
                                             .flipped_levels = block_internal::kIq2Flipped};
  struct {
    uint8_t indices[4];
    block_internal::SignsAndScale rest;
  } groups[8];

  PLIMSOLL_HOST_DEVICE uint32_t Index(int i) const { return groups[i / 4].indices[i % 4]; }
  PLIMSOLL_HOST_DEVICE uint32_t Flips(int i) const { return groups[i / 4].rest.Flips(i % 4); }
  PLIMSOLL_HOST_DEVICE uint32_t ScaleCode(int i) const { return groups[i].rest.ScaleCode(); }
};

struct BlockIQ1_M : block_internal::CodebookTraits<TensorType::kIQ1_M> {
  static constexpr CodebookFormat kFormat = {.first_entry = kIq1Entries,
                                             .entry_values = 8,
                                             .high_bits = 3,
                                             .flip_bits = 4,
                                             .scale_bits = 3,
                                             .scales = 2,
                                             .unit = 0.125f,
                                             .levels = block_internal::kIq1Levels,
                                             .flipped_levels = block_internal::kIq1Flipped};
  uint8_t lows[32];
  uint8_t highs[16];  // A nibble for each entry: three bits of its index, then its flip.
  uint16_t codes[4];  // Four scale codes, then a nibble of the factor.

  PLIMSOLL_HOST_DEVICE uint16_t Factor() const {
    return codes[0] >> 12 | codes[1] >> 12 << 4 | codes[2] >> 12 << 8 | codes[3] >> 12 << 12;
  }
  PLIMSOLL_HOST_DEVICE uint32_t Index(int i) const {
    return lows[i] | (block_internal::FieldOf<4>(highs, i) & 7) << 8;
  }
  PLIMSOLL_HOST_DEVICE uint32_t Flips(int i) const {
    return (block_internal::FieldOf<4>(highs, i) >> 3) * 0xff;
  }
  PLIMSOLL_HOST_DEVICE uint32_t ScaleCode(int i) const { return codes[i / 4] >> (i % 4 * 3) & 7; }
};

struct BlockIQ1_S : block_internal::CodebookBlock<TensorType::kIQ1_S> {
  static constexpr CodebookFormat kFormat = {.first_entry = kIq1Entries,
                                             .entry_values = 8,
                                             .high_bits = 3,
                                             .flip_bits = 1,
                                             .scale_bits = 3,
                                             .scales = 1,
                                             .unit = 0.125f,
                                             .levels = block_internal::kIq1Levels,
                                             .flipped_levels = block_internal::kIq1Flipped};
  uint8_t lows[32];
  uint16_t groups[8];  // Three bits of each of four indices, the scale code, and the flip.

  PLIMSOLL_HOST_DEVICE uint32_t Index(int i) const {
    return lows[i] | (groups[i / 4] >> (i % 4 * 3) & 7) << 8;
  }
  PLIMSOLL_HOST_DEVICE uint32_t Flips(int i) const { return (groups[i / 4] >> 15) * 0xff; }
  PLIMSOLL_HOST_DEVICE uint32_t ScaleCode(int i) const { return groups[i] >> 12 & 7; }
};

// Value `place` of a codebook's entry, as one of the format's levels.
constexpr int CodebookLevel(const CodebookFormat& format, uint32_t index, int place,
                            bool is_flipped) {
  const uint32_t entry = kCodebooks.entries[format.first_entry + index];
  return format.Level(static_cast<int>(entry >> (4 * place) & 7), is_flipped);
}

template <typename Block>
requires(Block::kKind == BlockKind::kCodebook) float ValueOf(const Block& block, int i) {
  constexpr CodebookFormat kFormat = Block::kFormat;
  const int level = CodebookLevel(kFormat, block.Index(i / kFormat.entry_values),
                                  i % kFormat.entry_values, block.Flips(i / 8) >> (i % 8) & 1);
  const uint32_t scale = 2 * block.ScaleCode(i * kFormat.scales / 32) + 1;
  return F16ToFloat(block.Factor()) * kFormat.unit * static_cast<float>(scale) *
         static_cast<float>(level);
}

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_CODEBOOK_BLOCKS_H_
