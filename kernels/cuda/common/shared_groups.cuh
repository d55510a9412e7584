// Groups that serve several types, and tell them apart at run time. Each kernel is compiled once
// for the seven codebook types and once for the two of FP4. All of a warp takes the same branches.
//
//   Plane         Codebook types (kernels/codebook_format.h)    FP4
//   kLowBits      a group's indices                             its codes
//   kHighBits     its flips, if they have a word                nothing
//   kGroupScales  all groups' side bits, end to end             its one or two scales
//   kBlockScales  a block's factor                              NVFP4: one Matrix::scale for all
#ifndef PLIMSOLL_KERNELS_CUDA_COMMON_SHARED_GROUPS_CUH_
#define PLIMSOLL_KERNELS_CUDA_COMMON_SHARED_GROUPS_CUH_

#include "kernels/cuda/common/planes.cuh"

namespace plimsoll::cuda {

// Small enough to stay in the L1 cache.
PLIMSOLL_DEVICE_DATA const Codebooks kDeviceCodebooks = kCodebooks;

template <>
struct Group<AnyCodebookBlock> {
  // Each group of a row costs more instructions than other types', and so hides more waiting.
  static constexpr int kMostInFlight = 2;

  struct Opened {
    static constexpr bool kHasHalves = true, kHasOffset = false;

    PLIMSOLL_DEVICE uint32_t Bytes(int i) const { return BytesOf(numbers[i / 2], i); }
    PLIMSOLL_DEVICE GroupScales Scales(uint32_t /*index*/) const { return scales; }

    // Quad i, from the level numbers of its eight values.
    PLIMSOLL_DEVICE uint32_t BytesOf(uint32_t octet, int i) const {
      const uint32_t four = octet >> i % 2 * 16;
      const uint32_t is_flipped = (flips >> FlipBitOf(i) & 0x01010101u) * 0xff;
      return (BytesAmong(levels, four) & ~is_flipped) |
             (BytesAmong(flipped_levels, four) & is_flipped);
    }

    uint32_t numbers[4];  // A nibble for each value.
    uint32_t flips;
    uint64_t levels, flipped_levels;
    GroupScales scales;
  };

  PLIMSOLL_DEVICE static Group Read(const PackedMatrix& matrix, uint32_t index,
                                    int64_t shift_bytes = 0) {
    const CodebookFormat& format = matrix.codebook;
    Group group{};
    if (format.IndexWords() == 2) {
      group.indices = LoadOnce<uint2>(FieldAt(matrix, kLowBits, index, 8, shift_bytes));
    } else {
      group.indices.x = LoadOnce<uint32_t>(FieldAt(matrix, kLowBits, index, 4, shift_bytes));
    }
    if (format.FlipWords() > 0) {
      group.flips = LoadOnce<uint32_t>(FieldAt(matrix, kHighBits, index, 4, shift_bytes));
    }
    if (const uint32_t bits = format.SideBits(); bits > 0) {
      const uint64_t first = uint64_t{index} * bits, last = first + bits - 1;
      group.side = {LoadCached<uint32_t>(FieldAt(matrix, kGroupScales, first / 32, 4, shift_bytes)),
                    LoadCached<uint32_t>(FieldAt(matrix, kGroupScales, last / 32, 4, shift_bytes))};
      group.side_shift = first % 32;
    }
    group.factor = LoadCached<uint16_t>(
        FieldAt(matrix, kBlockScales, index / kCodebookGroups, 2, shift_bytes));
    return group;
  }

  PLIMSOLL_DEVICE Opened Open(const PackedMatrix& matrix) const {
    const CodebookFormat& format = matrix.codebook;
    const OpenGroup<uint32_t> fields = Fields(format);
    Opened opened = WithoutNumbers(format, fields);
#pragma unroll
    for (int octet = 0; octet < 4; ++octet) opened.numbers[octet] = Numbers(format, fields, octet);
    return opened;
  }

  // Looks up only the entries that it needs.
  PLIMSOLL_DEVICE GroupQuarter Quarter(const PackedMatrix& matrix, uint32_t /*index*/,
                                       int quarter) const {
    const OpenGroup<uint32_t> fields = Fields(matrix.codebook);
    Opened opened = WithoutNumbers(matrix.codebook, fields);
    opened.flips >>= FlipBitOf(2 * quarter);
    const uint32_t octet = Numbers(matrix.codebook, fields, quarter);
    return {{opened.BytesOf(octet, 0), opened.BytesOf(octet, 1)}, opened.scales};
  }

  // The thread of a block's first group writes all of them, since their side bits share words.
  template <typename Block>
  PLIMSOLL_DEVICE static void Write(const PackedMatrix& matrix, uint32_t index,
                                    const Block& block) {
    if (index % kCodebookGroups != 0) return;
    constexpr CodebookFormat kFormat = Block::kFormat;
    constexpr int kIndexWords = kFormat.IndexWords(), kSideBytes = kFormat.SideBits();
    constexpr bool kHasFlips = kFormat.FlipWords() > 0;
    const auto put_group = [&](int number, const StoredGroup<uint32_t>& group) {
      std::byte* low = FieldAt(matrix, kLowBits, index + number, 4 * kIndexWords);
      for (int i = 0; i < kIndexWords; ++i) Store(low + 4 * i, group.indices[i]);
      if (kHasFlips) Store(FieldAt(matrix, kHighBits, index + number, 4), group.flips);
    };
    std::byte* side = FieldAt(matrix, kGroupScales, index / kCodebookGroups, kSideBytes);
    StoreBlock(block, put_group,
               [&](int number, uint16_t bits) { Store(side + 2 * number, bits); });
    Store(FieldAt(matrix, kBlockScales, index / kCodebookGroups, 2), block.Factor());
  }

  uint2 indices;
  uint2 side;  // The words that its first and last side bits lie in.
  uint32_t side_shift;
  uint32_t flips;
  uint32_t factor;

 private:
  PLIMSOLL_DEVICE OpenGroup<uint32_t> Fields(const CodebookFormat& format) const {
    const auto bits = static_cast<uint32_t>((uint64_t{side.y} << 32 | side.x) >> side_shift);
    return {format, {{indices.x, indices.y}, flips, bits}};
  }

  PLIMSOLL_DEVICE Opened WithoutNumbers(const CodebookFormat& format,
                                        const OpenGroup<uint32_t>& fields) const {
    const float unit = HalfOf(factor, 0) * format.unit;
    return {
        {},
        fields.flips,
        format.levels,
        format.flipped_levels,
        {{unit * static_cast<float>(fields.scales[0]), unit * static_cast<float>(fields.scales[1])},
         {0, 0}}};
  }

  PLIMSOLL_DEVICE static uint32_t Numbers(const CodebookFormat& format,
                                          const OpenGroup<uint32_t>& fields, int octet) {
    const uint32_t* entries = kDeviceCodebooks.entries + format.first_entry;
    if (format.entry_values == 8) {
      return entries[fields.IndexPair(format, octet / 2) >> octet % 2 * 16 & 0xffff];
    }
    const uint32_t pair = fields.IndexPair(format, octet);
    return entries[pair & 0xffff] | entries[pair >> 16] << 16;
  }
};

template <>
struct Group<AnyFp4Block> {
  static constexpr int kMostInFlight = 4;

  struct Opened {
    static constexpr bool kHasHalves = true, kHasOffset = false;

    PLIMSOLL_DEVICE uint32_t Bytes(int i) const {
      return LevelsOf(WordOf(codes, i / 2) >> (i % 2 * 16), kFp4Levels, kNegativeFp4Levels);
    }
    PLIMSOLL_DEVICE GroupScales Scales(uint32_t /*index*/) const { return scales; }

    uint4 codes;
    GroupScales scales;
  };

  PLIMSOLL_DEVICE static Group Read(const PackedMatrix& matrix, uint32_t index,
                                    int64_t shift_bytes = 0) {
    Group group{LoadOnce<uint4>(FieldAt(matrix, kLowBits, index, 16, shift_bytes)), 0, 0};
    if (matrix.type == TensorType::kMXFP4) {
      group.scale_bytes = LoadCached<uint8_t>(FieldAt(matrix, kGroupScales, index, 1, shift_bytes));
    } else {
      group.scale_bytes =
          LoadCached<uint16_t>(FieldAt(matrix, kGroupScales, index, 2, shift_bytes));
      group.matrix_scale = LoadCached<float>(FieldAt(matrix, kBlockScales, 0, 4, shift_bytes));
    }
    return group;
  }

  PLIMSOLL_DEVICE Opened Open(const PackedMatrix& matrix) const {
    if (matrix.type == TensorType::kMXFP4) {
      const float scale = BlockMXFP4::ScaleOf(scale_bytes);
      return {codes, {{scale, scale}, {0, 0}}};
    }
    const uint32_t halves = __byte_perm(scale_bytes, 0, 0x4140) << 7;
    const float factor = matrix_scale * (kE4m3OverF16 / 2);
    return {codes, {{HalfOf(halves, 0) * factor, HalfOf(halves, 1) * factor}, {0, 0}}};
  }

  PLIMSOLL_DEVICE GroupQuarter Quarter(const PackedMatrix& matrix, uint32_t /*index*/,
                                       int quarter) const {
    Opened opened = Open(matrix);
    opened.codes.x = WordOf(codes, quarter);
    return {{opened.Bytes(0), opened.Bytes(1)}, opened.scales};
  }

  template <typename Block>
  PLIMSOLL_DEVICE static void Write(const PackedMatrix& matrix, uint32_t index,
                                    const Block& block) {
    constexpr int kScales = kGroupValues / Block::kGroupValues;
    const int group = static_cast<int>(index % (Block::kValues / kGroupValues));
#pragma unroll 1
    for (int word = 0; word < 4; ++word) {
      uint32_t bits = 0;
      for (int i = 0; i < 8; ++i) bits |= block.Code(group * kGroupValues + 8 * word + i) << 4 * i;
      Store(FieldAt(matrix, kLowBits, index, 16) + 4 * word, bits);
    }
    for (int i = 0; i < kScales; ++i) {
      Store(FieldAt(matrix, kGroupScales, index, kScales) + i,
            static_cast<uint8_t>(block.ScaleByte(group * kScales + i)));
    }
  }

  uint4 codes;  // A nibble for each value.
  uint32_t scale_bytes;
  float matrix_scale;
};

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_COMMON_SHARED_GROUPS_CUH_
