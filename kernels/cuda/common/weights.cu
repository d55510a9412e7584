// Moves weights into their packing, and out of it as floats.
#include "kernels/cuda/common/weights.cuh"

#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/cuda/launchers.h"

namespace plimsoll::cuda {
namespace {

constexpr int kThreads = 256;

struct PackParameters {
  static constexpr char kName[] = "pack";
  PackedMatrix matrix;
  const void* blocks;
  uint32_t first_group;
  uint32_t groups;
  float matrix_scale;
};

PLIMSOLL_DEVICE void WriteFp8Group(const PackedMatrix& matrix, uint32_t index,
                                   const BlockFP8& block) {
  constexpr int kGroups = BlockFP8::kValues / kGroupValues;
  for (int i = 0; i < kGroupValues; i += 4) {
    Store(FieldAt(matrix, kLowBits, index, kGroupValues) + i,
          Load<uint32_t>(block.bytes + index % kGroups * kGroupValues + i));
  }
  if (index % kGroups == 0) Store(FieldAt(matrix, kBlockScales, index / kGroups, 4), block.factor);
}

PLIMSOLL_KERNEL(kThreads, 1)
void PackKernel(const PackParameters p) {
  const uint32_t group = blockIdx.x * kThreads + threadIdx.x;
  if (group >= p.groups) return;
  const uint32_t index = p.first_group + group;
  const auto write = [&](auto tag) {
    using Block = typename decltype(tag)::Block;
    const Block& block =
        static_cast<const Block*>(p.blocks)[group / (Block::kValues / kGroupValues)];
    if constexpr (Block::kKind == BlockKind::kCodebook) {
      Group<AnyCodebookBlock>::Write(p.matrix, index, block);
    } else if constexpr (Block::kKind == BlockKind::kFp4) {
      Group<AnyFp4Block>::Write(p.matrix, index, block);
    } else if constexpr (Block::kKind == BlockKind::kFp8) {
      WriteFp8Group(p.matrix, index, block);
    } else {
      Group<Block>::Write(p.matrix, index, block);
    }
  };
  ForTypeOfQuants(p.matrix.type, write);
  ForCodebookType(p.matrix.type, write);
  ForType<BlockMXFP4, BlockNVFP4, BlockFP8>(p.matrix.type, write);
  if (index == 0 && HasMatrixScale(p.matrix.type))
    Store(p.matrix.planes[kBlockScales], p.matrix_scale);
}

struct UnpackParameters {
  static constexpr char kName[] = "unpack";
  PackedMatrix matrix;
  Slab slab;
  const int32_t* rows;  // [slab.rows], added to slab.first_row; null for 0, 1, 2...
  TensorType type;
  void* out;
  float scale = 1;
};

// Grid: (rows, columns / 8 / kThreads). A row that the matrix lacks comes out as zeros.
PLIMSOLL_KERNEL(kThreads, 1)
void UnpackKernel(const UnpackParameters p) {
  AwaitPriorKernel();
  const int column = 8 * static_cast<int>(blockIdx.y * kThreads + threadIdx.x);
  if (column >= p.slab.columns) return;
  const int out_row = static_cast<int>(blockIdx.x);
  const int row = p.slab.first_row + (p.rows != nullptr ? p.rows[out_row] : out_row);
  float values[1][8] = {};
  if (row >= 0 && row < p.matrix.rows) {
    ReadWeights(p.matrix, {row}, p.slab.first_column + column, 0, values);
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) values[0][i] *= p.scale;
  WriteFloats(p.out, p.type, int64_t{out_row} * p.slab.columns + column, values[0]);
}

void Unpack(Stream& stream, const UnpackParameters& p) {
  Launch<UnpackKernel>(stream, {{p.slab.rows, CeilDiv(p.slab.columns, 8 * kThreads)}, kThreads}, p);
}

}  // namespace

PackedMatrix ViewPlanes(const Matrix& matrix) {
  PackedMatrix view{{}, {}, matrix.type, matrix.rows, matrix.columns, matrix.bias, {}};
  VisitBlock(matrix.type, [&](auto tag) {
    using Block = typename decltype(tag)::Block;
    [[maybe_unused]] const int groups = matrix.columns / kGroupValues,
                               blocks = matrix.columns / Block::kValues;
    if constexpr (Block::kKind == BlockKind::kCodebook) {
      view.codebook = Block::kFormat;
      view.row_bytes[kLowBits] = groups * 4 * view.codebook.IndexWords();
      view.row_bytes[kHighBits] = groups * 4 * view.codebook.FlipWords();
      view.row_bytes[kGroupScales] = groups * view.codebook.SideBits() / 8;
      view.row_bytes[kBlockScales] = blocks * 2;
    } else if constexpr (Block::kKind == BlockKind::kFp4) {
      view.row_bytes[kLowBits] = matrix.columns / 2;
      view.row_bytes[kGroupScales] = matrix.columns / Block::kGroupValues;
    } else if constexpr (Block::kKind == BlockKind::kFp8) {
      view.row_bytes[kLowBits] = matrix.columns;
      view.row_bytes[kBlockScales] = blocks * 4;
    } else if constexpr (Block::kKind == BlockKind::kQuants) {
      view.row_bytes[kLowBits] = groups * GroupQuants<Block>::kLowBytes;
      view.row_bytes[kHighBits] = groups * GroupQuants<Block>::kHighBytes;
      view.row_bytes[kGroupScales] = groups * ScaleFormat<Block>::kOwnBytes;
      view.row_bytes[kBlockScales] = groups / kGroupsPerKBlock * ScaleFormat<Block>::kSharedBytes;
    } else {
      view.row_bytes[0] = matrix.columns * static_cast<int>(sizeof(Block));
    }
  });
  // In this order each plane ends at a multiple of the next one's field.
  std::byte* next = matrix.data;
  for (int plane = 0; plane < kPlanes; ++plane) {
    view.planes[plane] = next;
    next += int64_t{matrix.rows} * view.row_bytes[plane];
  }
  return view;
}

Upcoming FirstRowsOf(const DeviceLimits& limits, const Matrix& matrix, int shares) {
  // About what the memory delivers between two kernels, as far as that will stay in the cache.
  const int most_bytes =
      std::min(limits.multiprocessors * (32 << 10), limits.l2_bytes / 4) / shares;
  const auto rows = static_cast<int>(
      std::min<int64_t>(matrix.rows, most_bytes / RowBytes(matrix.type, matrix.columns)));
  const PackedMatrix view = ViewPlanes(matrix);
  static_assert(Upcoming::kPlanes == kPlanes);
  Upcoming upcoming;
  for (int plane = 0; plane < kPlanes; ++plane) {
    upcoming.starts[plane] = view.planes[plane];
    upcoming.bytes[plane] = rows * view.row_bytes[plane];
  }
  return upcoming;
}

void LaunchPack(Stream& stream, const Matrix& matrix, int64_t first_value, int64_t values,
                const void* blocks) {
  const int groups = static_cast<int>(values / kGroupValues);
  LaunchShape shape{{CeilDiv(groups, kThreads)}, kThreads};
  shape.may_overlap = false;
  Launch<PackKernel>(
      stream, shape,
      PackParameters{ViewPlanes(matrix), blocks, static_cast<uint32_t>(first_value / kGroupValues),
                     static_cast<uint32_t>(groups), matrix.scale});
}

void LaunchUnpack(Stream& stream, const Matrix& matrix, const Slab& slab, TensorType type,
                  void* out) {
  Unpack(stream, {ViewPlanes(matrix), slab, nullptr, type, out});
}

void LaunchEmbed(Stream& stream, const EmbedArgs& args) {
  const Slab slab{-args.first_token, args.num_tokens, 0, args.table.columns};
  Unpack(stream,
         {ViewPlanes(args.table), slab, args.tokens, TensorType::kF32, args.out, args.scale});
}

}  // namespace plimsoll::cuda
