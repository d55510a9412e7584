// The bytes and scales that the int8 product multiplies, for each quantised type.
#ifndef PLIMSOLL_KERNELS_CUDA_MATMUL_WIDE_BYTES_CUH_
#define PLIMSOLL_KERNELS_CUDA_MATMUL_WIDE_BYTES_CUH_

#include "kernels/cuda/common/weights.cuh"

namespace plimsoll::cuda {

// A type's values as signed bytes that fill their range. Large sums lose less to the bias that
// int8_stage.cuh adds. Centred ones leave a small offset, which loses little to F16, or none at
// all.
template <typename Block>
struct WideBytes {
  using Opened = typename Group<Block>::Opened;
  static constexpr bool kHasHalves = Opened::kHasHalves, kHasOffset = false;

  PLIMSOLL_DEVICE static uint32_t Bytes(const Opened& group, int i) { return group.Bytes(i); }
  PLIMSOLL_DEVICE static GroupScales Scales(const GroupScales& scales) { return scales; }
};

// Quants that are kept unsigned.
template <typename Block>
requires(Group<Block>::Opened::kHasOffset) struct WideBytes<Block> {
  static constexpr bool kHasHalves = Group<Block>::kHasHalves, kHasOffset = Block::kHasOffset;
  static constexpr int kSpareBits = 8 - Block::kBits;

  PLIMSOLL_DEVICE static uint32_t Bytes(const Group<Block>& group, int i) {
    return group.Bytes(i) << kSpareBits ^ 0x80808080u;
  }
  PLIMSOLL_DEVICE static GroupScales Scales(GroupScales scales) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      scales.offset[half] += scales.scale[half] * (128 >> kSpareBits);
      scales.scale[half] /= 1 << kSpareBits;
    }
    return scales;
  }
};

// Eight signed bytes, each times 2^bits, which it must have room for.
PLIMSOLL_HOST_DEVICE constexpr uint64_t WidenLevels(uint64_t levels, int bits) {
  return (levels & (0xffu >> bits) * 0x0101010101010101u) << bits;
}

template <>
struct WideBytes<AnyFp4Block> {
  static constexpr bool kHasHalves = true, kHasOffset = false;
  static constexpr int kSpareBits = 3;

  PLIMSOLL_DEVICE static uint32_t Bytes(const Group<AnyFp4Block>::Opened& group, int i) {
    return LevelsOf(WordOf(group.codes, i / 2) >> (i % 2 * 16), WidenLevels(kFp4Levels, kSpareBits),
                    WidenLevels(kNegativeFp4Levels, kSpareBits));
  }
  PLIMSOLL_DEVICE static GroupScales Scales(const GroupScales& scales) {
    return {{scales.scale[0] / (1 << kSpareBits), scales.scale[1] / (1 << kSpareBits)}, {0, 0}};
  }
};

// A codebook's levels are parameters, so the host widens them.
inline CodebookFormat WithWideLevels(CodebookFormat format) {
  const auto has_room = [](uint64_t levels) {
    return ((levels ^ levels << 1) & 0x8080808080808080u) == 0;
  };
  while (format.levels != 0 && has_room(format.levels) && has_room(format.flipped_levels)) {
    format.levels = WidenLevels(format.levels, 1);
    format.flipped_levels = WidenLevels(format.flipped_levels, 1);
    format.unit /= 2;
  }
  return format;
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_MATMUL_WIDE_BYTES_CUH_
