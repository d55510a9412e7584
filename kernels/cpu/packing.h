// The CPU's packing of a matrix: panels of kPanelRows rows, each a run of Packed blocks from the
// first column to the last. Rows past the matrix's end are zero.
#ifndef PLIMSOLL_KERNELS_CPU_PACKING_H_
#define PLIMSOLL_KERNELS_CPU_PACKING_H_

#include <cstddef>
#include <cstdint>

#include "kernels/blocks.h"
#include "kernels/cpu/footprint.h"
#include "kernels/operations.h"

namespace plimsoll::cpu {

// A 32-bit word for each row of a panel.
using Line = uint32_t[kPanelRows];

// A quad is four consecutive quants, a byte each: what one lane multiplies at a time.
inline constexpr int kSliceQuads = kSliceColumns / 4;

// Where some bits of each quant of a quad lie, among the Block::kBits lines of its slice.
struct QuadPart {
  int line;
  int shift;      // Within each byte of the line's word.
  uint32_t mask;  // Of the word, once shifted down.
};

// A quant is stored as a part of 2, 4 or 8 bits and, if it is wider than that, the rest.
constexpr int LowBits(int bits) { return bits == 8 ? 8 : bits >= 4 ? 4 : 2; }
constexpr bool HasHighPart(int bits) { return bits > LowBits(bits); }

constexpr QuadPart PartAt(int first_line, int width, int quad) {
  return {first_line + quad * width / 8, quad * width % 8, ((1u << width) - 1) * 0x01010101u};
}
constexpr QuadPart LowPart(int bits, int quad) { return PartAt(0, LowBits(bits), quad); }
constexpr QuadPart HighPart(int bits, int quad) {
  return PartAt(LowBits(bits), bits - LowBits(bits), quad);
}

// One block of each row of a panel. kernels/cpu/expanded_packing.h has the other kinds.
template <typename Block, BlockKind = Block::kKind>
struct Packed;

template <typename Block>
struct Packed<Block, BlockKind::kFloat> {
  Block rows[kPanelRows];
};

template <typename Block>
struct Packed<Block, BlockKind::kQuants> {
  static_assert(Block::kBits >= 2 && Block::kBits <= 8 && Block::kBits != 7);
  static constexpr int kFactors = Block::kHasOffset ? 2 : 1;
  static constexpr int kSlices = Block::kValues / kSliceColumns;
  static constexpr int kFieldLines = CeilDiv(kFactors * Block::kGroups * Block::kGroupBits, 32);

  uint16_t factors[kFactors][kPanelRows];  // F16: Scale(), then Offset().
  // First each row's fields of kGroupBits bits, end to end: the group scales less kMinGroupScale,
  // then the group offsets. After them, the quants of each slice.
  Line lines[kFieldLines + kSlices * Block::kBits];

  static constexpr int FirstLineOf(int slice) { return kFieldLines + slice * Block::kBits; }
};

template <typename Block>
[[gnu::always_inline]] inline Packed<Block>* PanelOf(const Matrix& matrix, int panel) {
  constexpr int64_t kScaleBytes = PackedMatrixBytes(Block::kType, kPanelRows, 0);
  static_assert(sizeof(Packed<Block>) + kScaleBytes ==
                PackedMatrixBytes(Block::kType, kPanelRows, Block::kValues));
  const int64_t panel_bytes = matrix.columns / Block::kValues * sizeof(Packed<Block>) + kScaleBytes;
  return reinterpret_cast<Packed<Block>*>(matrix.data + panel * panel_bytes);
}

// Packs `num_rows` rows, at most kPanelRows, from the file's format at any alignment.
void PackPanel(const Matrix& matrix, int panel, const std::byte* rows, int num_rows);

// Writes the matrix.columns values of a row.
void UnpackRow(const Matrix& matrix, int row, float* out);

}  // namespace plimsoll::cpu

#endif  // PLIMSOLL_KERNELS_CPU_PACKING_H_
