// Turns matrices that were copied from host RAM, where they lie in the CPU's panels
// (kernels/cpu/packing.h), into the card's planes. The result is the same, bit for bit, as if they
// had been packed from the file.
#ifdef __CUDACC__
#pragma nv_diag_suppress unrecognized_gcc_pragma  // The CPU's header unrolls a loop for GCC.
#endif
#include "base/arithmetic.h"
#include "kernels/cpu/expanded_packing.h"
#include "kernels/cuda/common/shared_groups.cuh"
#include "kernels/cuda/launchers.h"

namespace plimsoll::cuda {
namespace {

constexpr int kRepackWarps = 8;
static_assert(cpu::kPanelRows == kWarpLanes && cpu::kSliceColumns == kGroupValues);

struct RepackParameters {
  static constexpr char kName[] = "repack";
  const std::byte* panels;
  int64_t panel_bytes;
  int64_t from_stride_bytes;
  const float* from_bias;
  PackedMatrix matrix;
  int64_t to_stride_bytes;
  float* to_bias;
};

// These two show one row of a panel's block as a file's block, as far as Group::Write reads that.

template <typename Block>
struct QuantsOfRow {
  using Packed = cpu::Packed<Block>;

  PLIMSOLL_DEVICE float Offset() const {
    return Block::kHasOffset ? F16ToFloat(packed.factors[Packed::kFactors - 1][row]) : 0;
  }
  PLIMSOLL_DEVICE int GroupScale(int group) const { return Field(group) + Block::kMinGroupScale; }
  PLIMSOLL_DEVICE int GroupOffset(int group) const { return Field(Block::kGroups + group); }

  PLIMSOLL_DEVICE uint32_t Quants4(int i) const {
    const cpu::Line* lines = &packed.lines[Packed::FirstLineOf(i / kGroupValues)];
    const int quad = i % kGroupValues / 4;
    const cpu::QuadPart low = cpu::LowPart(Block::kBits, quad);
    uint32_t quants = lines[low.line][row] >> low.shift & low.mask;
    if constexpr (cpu::HasHighPart(Block::kBits)) {
      const cpu::QuadPart high = cpu::HighPart(Block::kBits, quad);
      quants |= (lines[high.line][row] >> high.shift & high.mask) << cpu::LowBits(Block::kBits);
    }
    return quants;
  }

  PLIMSOLL_DEVICE int Field(int number) const {
    const int bit = number * Block::kGroupBits;
    const uint64_t bits = packed.lines[bit / 32][row] | uint64_t{packed.lines[bit / 32 + 1][row]}
                                                            << 32;
    return static_cast<int>(bits >> bit % 32 & ((1u << Block::kGroupBits) - 1));
  }

  const Packed& packed;
  int row;
  uint16_t scale;  // F16
};

template <typename Block>
struct Fp4OfRow {
  static constexpr int kValues = Block::kValues, kGroupValues = Block::kGroupValues;

  PLIMSOLL_DEVICE uint32_t Code(int i) const {
    return packed.slices[i / 32].lines[i % 32 / 8][row] >> (i % 4 * 8 + i % 8 / 4 * 4) & 15;
  }
  PLIMSOLL_DEVICE uint32_t ScaleByte(int group) const {
    constexpr int kInSlice = 32 / kGroupValues;
    return packed.slices[group / kInSlice].scales[group % kInSlice][row];
  }

  const cpu::Packed<Block>& packed;
  int row;
};

// Each of these writes the group numbered `index` in `matrix`, from a row of a panel's block.

template <typename Block>
PLIMSOLL_DEVICE void RepackGroup(const cpu::Packed<Block, BlockKind::kQuants>& packed, int row,
                                 const PackedMatrix& matrix, uint32_t index) {
  Group<Block>::Write(matrix, index, QuantsOfRow<Block>{packed, row, packed.factors[0][row]});
}

template <typename Block>
PLIMSOLL_DEVICE void RepackGroup(const cpu::Packed<Block, BlockKind::kFp4>& packed, int row,
                                 const PackedMatrix& matrix, uint32_t index) {
  Group<AnyFp4Block>::Write(matrix, index, Fp4OfRow<Block>{packed, row});
}

// Both back ends keep the fields of StoredGroup, so they only change places.
template <typename Block>
PLIMSOLL_DEVICE void RepackGroup(const cpu::Packed<Block, BlockKind::kCodebook>& packed, int row,
                                 const PackedMatrix& matrix, uint32_t index) {
  using Packed = cpu::Packed<Block>;
  const int slice = static_cast<int>(index % kCodebookGroups);
  const cpu::Line* lines = &packed.lines[slice * Packed::kSliceLines];
  for (int i = 0; i < Packed::kIndexLines; ++i) {
    Store(FieldAt(matrix, kLowBits, index, 4 * Packed::kIndexLines) + 4 * i, lines[i][row]);
  }
  if constexpr (Packed::kSliceLines > Packed::kIndexLines) {
    Store(FieldAt(matrix, kHighBits, index, 4), lines[Packed::kIndexLines][row]);
  }
  if (slice != 0) return;
  std::byte* side = FieldAt(matrix, kGroupScales, index / kCodebookGroups, Packed::kSideBits);
  if constexpr (Packed::kSideLines > 0) {
    for (int i = 0; i < 2 * Packed::kSideLines; ++i) {
      const uint32_t word = packed.lines[Packed::kFirstSideLine + i / 2][row];
      Store(side + 2 * i, static_cast<uint16_t>(word >> i % 2 * 16));
    }
  }
  if constexpr (Packed::kHasHalfLine) Store(side + 4 * Packed::kSideLines, packed.halves[1][row]);
  Store(FieldAt(matrix, kBlockScales, index / kCodebookGroups, 2), packed.halves[0][row]);
}

PLIMSOLL_DEVICE void RepackGroup(const cpu::Packed<BlockFP8>& packed, int row,
                                 const PackedMatrix& matrix, uint32_t index) {
  constexpr int kGroups = BlockFP8::kValues / kGroupValues;
  const int first_pair = static_cast<int>(index % kGroups) * kGroupValues / 2;
  for (int i = 0; i < kGroupValues / 2; i += 2) {
    Store(FieldAt(matrix, kLowBits, index, kGroupValues) + 2 * i,
          __byte_perm(packed.pairs[first_pair + i][row], packed.pairs[first_pair + i + 1][row],
                      0x4501));
  }
  if (index % kGroups == 0) {
    Store(FieldAt(matrix, kBlockScales, index / kGroups, 4), packed.factors[row]);
  }
}

// Grid: (groups of a row / kRepackWarps, panels, matrices). A warp has one group of each row of a
// panel, so it reads whole lines.
PLIMSOLL_KERNEL(kRepackWarps* kWarpLanes, 1)
void RepackKernel(const RepackParameters p) {
  const int column = (static_cast<int>(blockIdx.x) * kRepackWarps + Warp()) * kGroupValues;
  const int row = static_cast<int>(blockIdx.y) * kWarpLanes + Lane();
  PackedMatrix matrix = p.matrix;
  if (column >= matrix.columns || row >= matrix.rows) return;
#pragma unroll
  for (int plane = 0; plane < kPlanes; ++plane)
    matrix.planes[plane] += blockIdx.z * p.to_stride_bytes;
  const std::byte* panel = p.panels + blockIdx.z * p.from_stride_bytes + blockIdx.y * p.panel_bytes;

  ForFloatType(matrix.type, [&](auto tag) {
    using Block = typename decltype(tag)::Block;
    const auto* from = reinterpret_cast<const cpu::Packed<Block>*>(panel);
    Block* to = reinterpret_cast<Block*>(matrix.planes[0]) + int64_t{row} * matrix.columns;
    for (int i = column; i < min(column + kGroupValues, matrix.columns); ++i) {
      to[i] = from[i].rows[Lane()];
    }
  });
  const auto repack = [&](auto tag) {
    using Block = typename decltype(tag)::Block;
    const auto* from = reinterpret_cast<const cpu::Packed<Block>*>(panel);
    const uint32_t index = static_cast<uint32_t>(row) * (matrix.columns / kGroupValues) +
                           static_cast<uint32_t>(column / kGroupValues);
    RepackGroup(from[column / Block::kValues], Lane(), matrix, index);
    if (HasMatrixScale(Block::kType) && index == 0) {
      Store(matrix.planes[kBlockScales], Load<float>(from + matrix.columns / Block::kValues));
    }
  };
  ForTypeOfQuants(matrix.type, repack);
  ForCodebookType(matrix.type, repack);
  ForType<BlockMXFP4, BlockNVFP4, BlockFP8>(matrix.type, repack);

  const int64_t bias = int64_t{blockIdx.z} * matrix.rows + row;
  if (column == 0 && p.to_bias != nullptr) p.to_bias[bias] = p.from_bias[bias];
}

}  // namespace

void LaunchRepack(Stream& stream, const MatrixStack& from, const MatrixStack& to, int count) {
  const Matrix& matrix = to.first;
  LaunchShape shape{{CeilDiv(matrix.columns, kRepackWarps * kGroupValues),
                     CeilDiv(matrix.rows, cpu::kPanelRows), count},
                    kRepackWarps * kWarpLanes};
  shape.may_overlap = false;
  Launch<RepackKernel>(
      stream, shape,
      RepackParameters{from.first.data,
                       cpu::PackedMatrixBytes(matrix.type, cpu::kPanelRows, matrix.columns),
                       from.stride_bytes, from.first.bias, ViewPlanes(matrix), to.stride_bytes,
                       const_cast<float*>(matrix.bias)});
}

}  // namespace plimsoll::cuda
