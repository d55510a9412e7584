// The panels of the types that are expanded before they are multiplied: codebook types, FP4 and
// FP8. kernels/cpu/packing.h has the rest.
#ifndef PLIMSOLL_KERNELS_CPU_EXPANDED_PACKING_H_
#define PLIMSOLL_KERNELS_CPU_EXPANDED_PACKING_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/packing.h"

namespace plimsoll::cpu {

// The fields of StoredGroup, for each slice.
template <typename Block>
struct Packed<Block, BlockKind::kCodebook> {
  static constexpr int kIndexLines = Block::kFormat.IndexWords();
  static constexpr int kSliceLines = kIndexLines + Block::kFormat.FlipWords();
  static constexpr int kSideBits = Block::kFormat.SideBits();
  static constexpr int kFirstSideLine = kChunkSlices * kSliceLines;
  static constexpr int kSideLines = kChunkSlices * kSideBits / 32;
  static constexpr bool kHasHalfLine = kChunkSlices * kSideBits % 32 != 0;

  // Each slice's indices and flips. After them each row's side bits, end to end.
  Line lines[kFirstSideLine + kSideLines];
  // The F16 factor, and then any side bits that fill no whole line.
  uint16_t halves[1 + kHasHalfLine][kPanelRows];
};

template <typename Block>
struct Packed<Block, BlockKind::kFp4> {
  static constexpr int kSlices = Block::kValues / kSliceColumns;
  static constexpr int kSliceGroups = kSliceColumns / Block::kGroupValues;

  struct Slice {
    uint8_t scales[kSliceGroups][kPanelRows];
    Line lines[4];  // As LowPart places quants of 4 bits.
  } slices[kSlices];
};

template <typename Block>
struct Packed<Block, BlockKind::kFp8> {
  float factors[kPanelRows];
  uint16_t pairs[Block::kValues / 2][kPanelRows];  // The even column in the high byte.
};

// Each starts from a zeroed block.
template <typename Block>
void PackRow(const Block& block, int row, Packed<Block, BlockKind::kCodebook>& packed) {
  using P = Packed<Block>;
  packed.halves[0][row] = block.Factor();
  const auto put_group = [&](int slice, const StoredGroup<uint32_t>& group) {
    Line* lines = &packed.lines[slice * P::kSliceLines];
    for (int i = 0; i < P::kIndexLines; ++i) lines[i][row] = group.indices[i];
    if constexpr (P::kSliceLines > P::kIndexLines) lines[P::kIndexLines][row] = group.flips;
  };
  StoreBlock(block, put_group, [&](int number, uint16_t bits) {
    if (number / 2 < P::kSideLines) {
      packed.lines[P::kFirstSideLine + number / 2][row] |= uint32_t{bits} << number % 2 * 16;
    } else if constexpr (P::kHasHalfLine) {
      packed.halves[1][row] = bits;
    }
  });
}

template <typename Block>
void PackRow(const Block& block, int row, Packed<Block, BlockKind::kFp4>& packed) {
  for (int first = 0; first < Block::kValues; first += kSliceColumns) {
    auto& slice = packed.slices[first / kSliceColumns];
    for (int group = 0; group < packed.kSliceGroups; ++group) {
      slice.scales[group][row] = block.ScaleByte(first / Block::kGroupValues + group);
    }
    for (int line = 0; line < 4; ++line) {
      uint32_t word = 0;
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i)
        word |= block.Code(first + 8 * line + i) << (i % 4 * 8 + i / 4 * 4);
      slice.lines[line][row] = word;
    }
  }
}

inline void PackRow(const BlockFP8& block, int row, Packed<BlockFP8>& packed) {
  packed.factors[row] = block.factor;
  for (int i = 0; i < BlockFP8::kValues; i += 2) {
    packed.pairs[i / 2][row] = block.bytes[i] << 8 | block.bytes[i + 1];
  }
}

// One slice of some rows. `word` reads their words from a Line, and `half` from an array of halves.
template <typename Block, typename ReadWord, typename ReadHalf>
[[gnu::always_inline]] inline auto ReadGroup(const Packed<Block, BlockKind::kCodebook>& packed,
                                             int slice, ReadWord word, ReadHalf half) {
  using P = Packed<Block>;
  const Line* lines = &packed.lines[slice * P::kSliceLines];
  StoredGroup<decltype(word(*lines))> group = {
      {word(lines[0]), word(lines[P::kIndexLines - 1])}, word(lines[P::kSliceLines - 1]), {}};
  if constexpr (P::kSideBits > 0) {
    const int line = slice * P::kSideBits / 32, shift = slice * P::kSideBits % 32;
    const Line* side = &packed.lines[P::kFirstSideLine + line];
    group.side = word(*side) >> shift;
    if (32 % P::kSideBits != 0 && shift + P::kSideBits > 32) {
      group.side |=
          (line + 1 < P::kSideLines ? word(side[1]) : half(packed.halves[P::kHasHalfLine]))
          << (32 - shift);
    }
  }
  return group;
}

template <typename Block>
void UnpackBlock(const Packed<Block, BlockKind::kCodebook>& packed, int row, float* out) {
  constexpr CodebookFormat kFormat = Block::kFormat;
  const auto of_row = [row](const auto& line) { return uint32_t{line[row]}; };
  const float factor = F16ToFloat(packed.halves[0][row]) * kFormat.unit;
  for (int slice = 0; slice < kChunkSlices; ++slice) {
    const OpenGroup group(kFormat, ReadGroup(packed, slice, of_row, of_row));
    for (int i = 0; i < kSliceColumns; ++i) {
      const int entry = i / kFormat.entry_values;
      const uint32_t index = group.IndexPair(kFormat, entry / 2) >> entry % 2 * 16 & 0xffff;
      const bool is_flipped = group.flips >> (i % 4 * 8 + FlipBitOf(i / 4)) & 1;
      const uint32_t scale = group.scales[i / 16];
      *out++ =
          factor * static_cast<float>(scale) *
          static_cast<float>(CodebookLevel(kFormat, index, i % kFormat.entry_values, is_flipped));
    }
  }
}

template <typename Block>
void UnpackBlock(const Packed<Block, BlockKind::kFp4>& packed, int row, float* out) {
  for (const auto& slice : packed.slices) {
    for (int i = 0; i < kSliceColumns; ++i) {
      const QuadPart part = LowPart(4, i / 4);
      const uint32_t code = slice.lines[part.line][row] >> (part.shift + i % 4 * 8) & 15;
      *out++ = Block::ScaleOf(slice.scales[i / Block::kGroupValues][row]) *
               static_cast<float>(Fp4Level(code));
    }
  }
}

inline void UnpackBlock(const Packed<BlockFP8>& packed, int row, float* out) {
  for (int i = 0; i < BlockFP8::kValues; ++i) {
    out[i] = E4m3ToFloat(packed.pairs[i / 2][row] >> (i % 2 == 0 ? 8 : 0)) * packed.factors[row];
  }
}

}  // namespace plimsoll::cpu

#endif  // PLIMSOLL_KERNELS_CPU_EXPANDED_PACKING_H_
