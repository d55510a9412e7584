// What the seven codebook types, IQ1_S to IQ3_S, have in common. Their files arrange like fields in
// seven ways. Both back ends rearrange them at load into one form of the same size, which a few
// numbers describe, so that one kernel serves them all.
//
// A block of 256 values has an F16 factor, and falls into groups of 32. Each run of 4 or 8 values
// is an entry of the type's codebook (kernels/codebooks.h), which gives each value a level number.
// Each value also has a flip bit, and the group or each half of it has a scale code:
//
//   value = factor * unit * (2 * scale code + 1) * (flipped ? flipped_levels : levels)[number]
//
// A flip is a change of sign, except in IQ1_S and IQ1_M, where it moves the levels down a little.
#ifndef PLIMSOLL_KERNELS_CODEBOOK_FORMAT_H_
#define PLIMSOLL_KERNELS_CODEBOOK_FORMAT_H_

#include <cstdint>

#include "base/arithmetic.h"

// kernels/cpu/simd/vector.h says why its callers must inline all that they use.
#define PLIMSOLL_SHARED_INLINE [[gnu::always_inline]] PLIMSOLL_HOST_DEVICE inline

namespace plimsoll {

inline constexpr int kCodebookBlockValues = 256;
inline constexpr int kCodebookGroups = 8;  // In a block.

struct CodebookFormat {
  int first_entry;   // Of its codebook, in kCodebooks.
  int entry_values;  // 4 or 8
  int high_bits;     // Of an index, above its low 8.
  // For a group. 32: one for each value. 28: seven for each eight values, of which an even number
  // are flipped. 4: one for each eight values. 1: one for all.
  int flip_bits;
  int scale_bits;
  int scales;  // In a group: 1 or 2.
  float unit;
  uint64_t levels, flipped_levels;  // A signed byte each, the first lowest.

  // In a group.
  PLIMSOLL_SHARED_INLINE constexpr int IndexWords() const { return entry_values == 4 ? 2 : 1; }
  PLIMSOLL_SHARED_INLINE constexpr int FlipWords() const { return flip_bits > 4 ? 1 : 0; }
  PLIMSOLL_SHARED_INLINE constexpr int SideBits() const {
    return 4 * IndexWords() * high_bits + scales * scale_bits + flip_bits - 32 * FlipWords();
  }
  PLIMSOLL_SHARED_INLINE constexpr int Entries() const { return 256 << high_bits; }
  PLIMSOLL_SHARED_INLINE constexpr int Level(int number, bool is_flipped) const {
    return static_cast<int8_t>((is_flipped ? flipped_levels : levels) >> (8 * number));
  }
};

// Quad q is a group's values 4q to 4q + 3. Their flips are this bit of each byte of a word.
PLIMSOLL_SHARED_INLINE constexpr int FlipBitOf(int quad) { return quad / 2 + quad % 2 * 4; }

// A group as the back ends keep it. A Word is a uint32_t, or a vector of them for several rows.
template <typename Word>
struct StoredGroup {
  Word indices[2];  // Low bytes, of entries 0, 2, 1 and 3, and then of 4, 6, 5 and 7.
  Word flips;       // Unused without FlipWords().
  // From the lowest bit: the even entries' high bits, the odd ones', the flips if they have no
  // word, and the scale codes. With 28 flip bits, the first four of these are kept in `flips`
  // instead, as the parity of each eight. Bits above SideBits() are ignored.
  Word side;
};

// The same with each field by itself.
template <typename Word>
class OpenGroup {
 public:
  PLIMSOLL_SHARED_INLINE OpenGroup(const CodebookFormat& format, const StoredGroup<Word>& stored)
      : flips(stored.flips), indices_{stored.indices[0], stored.indices[1]} {
    Word side = stored.side;
    if (format.flip_bits == 28) {
      Word parities = flips ^ flips >> 16;
      parities ^= parities >> 8;
      parities = (parities ^ parities >> 4) & 15;
      flips ^= parities << 28;
      side = side << 4 | parities;
    }
    const int even_bits = 2 * format.IndexWords() * format.high_bits;
    highs_ = (side & 0xff) << 8 | side >> even_bits << 24;
    side >>= 2 * even_bits;
    if (format.FlipWords() == 0) {
      flips = format.flip_bits == 4 ? (side & 15) * 0x11111111u : 0u - (side & 1);
      side >>= format.flip_bits;
    }
    const uint32_t mask = (1u << format.scale_bits) - 1;
    scales[0] = 2 * (side & mask) + 1;
    scales[1] = 2 * (side >> (format.scales - 1) * format.scale_bits & mask) + 1;
  }

  // The index of entry 2 * pair in the low half, and of the next in the high.
  PLIMSOLL_SHARED_INLINE Word IndexPair(const CodebookFormat& format, int pair) const {
    return ((pair < 2 ? indices_[0] : indices_[1]) >> pair % 2 * 8 & 0x00ff00ffu) |
           (highs_ >> pair * format.high_bits & ((1u << format.high_bits) - 1) * 0x01000100u);
  }

  Word flips;
  Word scales[2];  // For each half: 2 * code + 1.

 private:
  Word indices_[2];
  Word highs_;  // The even entries' in byte 1, and the odd ones' in byte 3.
};

// From a block of kernels/codebook_blocks.h.
template <typename Block>
PLIMSOLL_HOST_DEVICE StoredGroup<uint32_t> StoreGroup(const Block& block, int group) {
  constexpr CodebookFormat kFormat = Block::kFormat;
  constexpr int kEntries = 4 * kFormat.IndexWords();
  uint64_t lows = 0;
  uint32_t side = 0, flips = 0;
  for (int entry = 0; entry < kEntries; ++entry) {
    const uint32_t index = block.Index(group * kEntries + entry);
    lows |= uint64_t{index & 0xff} << 8 * (entry / 4 * 4 + entry % 2 * 2 + entry / 2 % 2);
    side |= index >> 8 << (entry % 2 * kEntries / 2 + entry / 2) * kFormat.high_bits;
  }
  for (int quad = 0; quad < 8; ++quad) {
    const uint32_t four = block.Flips(group * 4 + quad / 2) >> quad % 2 * 4 & 15;
    flips |= (four * 0x00204081u & 0x01010101u) << FlipBitOf(quad);
  }
  int used_bits = kEntries * kFormat.high_bits;
  if constexpr (kFormat.FlipWords() == 0) {
    side |= (flips & ((1u << kFormat.flip_bits) - 1)) << used_bits;
    used_bits += kFormat.flip_bits;
  }
  for (int i = 0; i < kFormat.scales; ++i) {
    side |= block.ScaleCode(group * kFormat.scales + i) << (used_bits + i * kFormat.scale_bits);
  }
  if constexpr (kFormat.flip_bits == 28) {
    flips ^= side << 28;
    side >>= 4;
  }
  return {{static_cast<uint32_t>(lows), static_cast<uint32_t>(lows >> 32)}, flips, side};
}

// Calls put_group(number, group) for each group of the block. Their side bits, end to end, go to
// put_side(number, bits), 16 at a time.
template <typename Block, typename PutGroup, typename PutSide>
PLIMSOLL_HOST_DEVICE void StoreBlock(const Block& block, PutGroup put_group, PutSide put_side) {
  constexpr CodebookFormat kFormat = Block::kFormat;
  static_assert(sizeof(Block) ==
                2 + 32 * (kFormat.IndexWords() + kFormat.FlipWords()) + kFormat.SideBits());
  uint64_t pending = 0;
  int pending_bits = 0, written = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
  for (int number = 0; number < kCodebookGroups; ++number) {
    const StoredGroup<uint32_t> group = StoreGroup(block, number);
    put_group(number, group);
    pending |= uint64_t{group.side} << pending_bits;
    for (pending_bits += kFormat.SideBits(); pending_bits >= 16; pending_bits -= 16) {
      put_side(written++, static_cast<uint16_t>(pending));
      pending >>= 16;
    }
  }
}

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_CODEBOOK_FORMAT_H_
