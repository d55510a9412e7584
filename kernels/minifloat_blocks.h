// The blocks of the types whose values are floats of 4 or 8 bits, times a scale.
//
// An FP4 block falls into groups of kGroupValues. Value i, in group g, is
// ScaleOf(ScaleByte(g)) * Fp4Level(Code(i)). An NVFP4 matrix has one more factor: Matrix::scale.
#ifndef PLIMSOLL_KERNELS_MINIFLOAT_BLOCKS_H_
#define PLIMSOLL_KERNELS_MINIFLOAT_BLOCKS_H_

#include <cstdint>

#include "base/half.h"
#include "kernels/block_kind.h"
#include "model/tensor_type.h"

namespace plimsoll {

// Twice what each E2M1 code means, a signed byte each, the first lowest: 0 1 2 3 4 6 8 12, and then
// their negatives.
inline constexpr uint64_t kFp4Levels = 0x0c08060403020100;
inline constexpr uint64_t kNegativeFp4Levels = 0xf4f8fafcfdfeff00;

PLIMSOLL_HOST_DEVICE constexpr int Fp4Level(uint32_t code) {
  return static_cast<int8_t>((code < 8 ? kFp4Levels : kNegativeFp4Levels) >> (code % 8 * 8));
}

// An E4M3 float, with its exponent and fraction moved down one bit, is an F16 this many times
// smaller. That makes 480 of the code for NaN, which the loader refuses.
inline constexpr float kE4m3OverF16 = 256;

PLIMSOLL_HOST_DEVICE inline float E4m3ToFloat(uint32_t byte) {
  return F16ToFloat(static_cast<uint16_t>((byte & 0x80) << 8 | (byte & 0x7f) << 7)) * kE4m3OverF16;
}

namespace block_internal {

template <TensorType kTensorType, int kBlockValues, int kValuesInGroup>
struct Fp4Traits {
  static constexpr TensorType kType = kTensorType;
  static constexpr BlockKind kKind = BlockKind::kFp4;
  static constexpr bool kQuantized = true;
  static constexpr int kValues = kBlockValues;
  static constexpr int kGroupValues = kValuesInGroup;
};

}  // namespace block_internal

struct BlockMXFP4 : block_internal::Fp4Traits<TensorType::kMXFP4, 32, 32> {
  uint8_t exponent;
  uint8_t nibbles[16];  // The low ones come first, and then the high.

  PLIMSOLL_HOST_DEVICE uint32_t Code(int i) const { return nibbles[i % 16] >> (i / 16 * 4) & 15; }
  PLIMSOLL_HOST_DEVICE uint32_t ScaleByte(int /*group*/) const { return exponent; }
  // Half of 2^(byte - 127).
  PLIMSOLL_HOST_DEVICE static float ScaleOf(uint32_t byte) {
    return BitCast<float>(byte < 2 ? 0x00200000u << byte : (byte - 1) << 23);
  }
};

struct BlockNVFP4 : block_internal::Fp4Traits<TensorType::kNVFP4, 64, 16> {
  uint8_t scales[4];      // E4M3
  uint8_t nibbles[4][8];  // In each group the low ones come first, and then the high.

  PLIMSOLL_HOST_DEVICE uint32_t Code(int i) const {
    return nibbles[i / 16][i % 8] >> (i / 8 % 2 * 4) & 15;
  }
  // GGUF ignores a scale's sign, and takes NaN for 0.
  PLIMSOLL_HOST_DEVICE uint32_t ScaleByte(int group) const {
    return scales[group] == 0x7f ? 0 : scales[group] & 0x7f;
  }
  PLIMSOLL_HOST_DEVICE static float ScaleOf(uint32_t byte) { return E4m3ToFloat(byte) / 2; }
};

// No file holds this block. model/weights/scaled_reader.h makes it.
struct BlockFP8 {
  static constexpr TensorType kType = TensorType::kFP8;
  static constexpr BlockKind kKind = BlockKind::kFp8;
  static constexpr bool kQuantized = true;
  static constexpr int kValues = 128;

  float factor;
  uint8_t bytes[kValues];  // E4M3
};

template <typename Block>
requires(Block::kKind == BlockKind::kFp4) float ValueOf(const Block& block, int i) {
  return Block::ScaleOf(block.ScaleByte(i / Block::kGroupValues)) *
         static_cast<float>(Fp4Level(block.Code(i)));
}

inline float ValueOf(const BlockFP8& block, int i) {
  return E4m3ToFloat(block.bytes[i]) * block.factor;
}

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_MINIFLOAT_BLOCKS_H_
