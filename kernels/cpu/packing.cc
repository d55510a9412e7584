#include "kernels/cpu/packing.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/expanded_packing.h"

namespace plimsoll::cpu {
namespace {

template <typename Block>
void WriteField(Packed<Block>& packed, int row, int field, uint32_t value) {
  const int line = field * Block::kGroupBits / 32;
  const int shift = field * Block::kGroupBits % 32;
  packed.lines[line][row] |= value << shift;
  if (shift + Block::kGroupBits > 32) packed.lines[line + 1][row] |= value >> (32 - shift);
}

template <typename Block>
int ReadField(const Packed<Block>& packed, int row, int field) {
  if (Block::kGroupBits == 0) return 1;
  const int line = field * Block::kGroupBits / 32;
  const uint64_t bits = packed.lines[line][row] | uint64_t{packed.lines[line + 1][row]} << 32;
  return static_cast<int>(bits >> (field * Block::kGroupBits % 32) &
                          ((1u << Block::kGroupBits) - 1));
}

// `packed` starts zeroed.
template <typename Block>
void PackQuantized(const Block& block, int row, Packed<Block>& packed) {
  packed.factors[0][row] = block.scale;
  if constexpr (Block::kHasOffset) packed.factors[1][row] = FloatToF16(block.Offset());
  if constexpr (Block::kGroupBits > 0) {
#pragma GCC unroll 16
    for (int group = 0; group < Block::kGroups; ++group) {
      WriteField(packed, row, group, block.GroupScale(group) - Block::kMinGroupScale);
      if (Block::kHasOffset) {
        WriteField(packed, row, Block::kGroups + group, block.GroupOffset(group));
      }
    }
  }
#pragma GCC unroll 8
  for (int slice = 0; slice < packed.kSlices; ++slice) {
    Line* lines = &packed.lines[packed.FirstLineOf(slice)];
#pragma GCC unroll 8
    for (int quad = 0; quad < kSliceQuads; ++quad) {
      const uint32_t quants = block.Quants4(slice * kSliceColumns + quad * 4);
      const QuadPart low = LowPart(Block::kBits, quad);
      lines[low.line][row] |= (quants & low.mask) << low.shift;
      if constexpr (HasHighPart(Block::kBits)) {
        const QuadPart high = HighPart(Block::kBits, quad);
        lines[high.line][row] |= (quants >> LowBits(Block::kBits) & high.mask) << high.shift;
      }
    }
  }
}

template <typename Block>
void UnpackQuantized(const Packed<Block>& packed, int row, float* out) {
  for (int first = 0; first < Block::kValues; first += 4) {
    const int group = first / Block::kGroupValues;
    const float scale = F16ToFloat(packed.factors[0][row]) *
                        static_cast<float>(ReadField(packed, row, group) + Block::kMinGroupScale);
    float offset = 0;
    if constexpr (Block::kHasOffset) {
      offset = F16ToFloat(packed.factors[1][row]) *
               static_cast<float>(ReadField(packed, row, Block::kGroups + group));
    }
    const Line* lines = &packed.lines[packed.FirstLineOf(first / kSliceColumns)];
    const int quad = first / 4 % kSliceQuads;
    const QuadPart low = LowPart(Block::kBits, quad);
    uint32_t quants = lines[low.line][row] >> low.shift & low.mask;
    if constexpr (HasHighPart(Block::kBits)) {
      const QuadPart high = HighPart(Block::kBits, quad);
      quants |= (lines[high.line][row] >> high.shift & high.mask) << LowBits(Block::kBits);
    }
    for (int i = 0; i < 4; ++i) {
      const int quant = static_cast<int>(quants >> (8 * i) & 0xff);
      out[first + i] = scale * static_cast<float>(Centred<Block>(quant)) + offset;
    }
  }
}

}  // namespace

void PackPanel(const Matrix& matrix, int panel, const std::byte* rows, int num_rows) {
  VisitBlock(matrix.type, [&](auto tag) {
    using Block = typename decltype(tag)::Block;
    const int64_t blocks = matrix.columns / Block::kValues;
    Packed<Block>* out = PanelOf<Block>(matrix, panel);
    if (HasMatrixScale(Block::kType)) std::memcpy(out + blocks, &matrix.scale, sizeof(float));
    if (Block::kQuantized || num_rows < kPanelRows) std::fill_n(out, blocks, Packed<Block>{});
    // Long rows compete for the same cache sets, so each is read a whole line at a time.
    constexpr int64_t kStretch = CeilDiv(64, sizeof(Block));
    for (int64_t first = 0; first < blocks; first += kStretch) {
      for (int row = 0; row < num_rows; ++row) {
        for (int64_t index = first; index < std::min(blocks, first + kStretch); ++index) {
          Block block;
          std::memcpy(&block, rows + (row * blocks + index) * sizeof(Block), sizeof(Block));
          if constexpr (Block::kKind == BlockKind::kQuants) {
            PackQuantized(block, row, out[index]);
          } else if constexpr (Block::kQuantized) {
            PackRow(block, row, out[index]);
          } else {
            out[index].rows[row] = block;
          }
        }
      }
    }
  });
}

void UnpackRow(const Matrix& matrix, int row, float* out) {
  VisitBlock(matrix.type, [&](auto tag) {
    using Block = typename decltype(tag)::Block;
    const int64_t blocks = matrix.columns / Block::kValues;
    const Packed<Block>* panel = PanelOf<Block>(matrix, row / kPanelRows);
    for (int64_t index = 0; index < blocks; ++index) {
      if constexpr (Block::kKind == BlockKind::kQuants) {
        UnpackQuantized(panel[index], row % kPanelRows, out + index * Block::kValues);
      } else if constexpr (Block::kQuantized) {
        UnpackBlock(panel[index], row % kPanelRows, out + index * Block::kValues);
      } else {
        out[index] = panel[index].rows[row % kPanelRows].Value();
      }
    }
    if constexpr (HasMatrixScale(Block::kType)) {
      float scale;
      std::memcpy(&scale, panel + blocks, sizeof(scale));
      for (int i = 0; i < matrix.columns; ++i) out[i] *= scale;
    }
  });
}

}  // namespace plimsoll::cpu
