// Products of a quantised panel with quantised activations. Dot products are exact integers and are
// added to the float sums in column order, so the shape of a tile changes no bit.
#ifndef PLIMSOLL_KERNELS_CPU_SIMD_INTEGER_PRODUCT_H_
#define PLIMSOLL_KERNELS_CPU_SIMD_INTEGER_PRODUCT_H_

#include "kernels/cpu/activations.h"
#include "kernels/cpu/packing.h"
#include "kernels/cpu/simd/float_product.h"
#include "kernels/cpu/simd/vector.h"

namespace plimsoll::cpu {

// How V multiplies a slice: in passes, each an integer dot product with one float scale. Types that
// agree in these parameters share their kernels for unpacked weights.
template <typename V, int kQuantBits, int kSliceGroups, bool kNeedsOffset>
struct Scheme {
  using U = typename V::U;
  static constexpr int kBits = kQuantBits;
  static constexpr int kGroups = kSliceGroups;
  static constexpr bool kHasOffset = kNeedsOffset;
  // Whole bytes would overflow a 16-bit sum, so their two nibbles go separately.
  static constexpr bool kByNibbles = kBits == 8 && !V::kWideDot;
  static constexpr int kPasses = kByNibbles ? 2 : kGroups;
  static constexpr int kPassQuads = kSliceQuads / kGroups;
  // Groups of 16 that have an offset each.
  static constexpr bool kOffsetsByHalves = kHasOffset && kGroups == 2;
  // With quants centred, a pass's sums end within 16 bits, so they may wrap on the way:
  // 16 * 15 * 127 for 4 bits, 16 * 16 * 127 for 5, and 8 * 32 * 127 for 6.
  // Those of 7 bits would not, so each step's are widened.
  static constexpr bool kWidensSteps = kBits == 7 && !V::kWideDot;
  static_assert(kBits == 7 || kGroups == (kBits == 6 || kBits == 2 ? 2 : 1));

  PLIMSOLL_INLINE static int QuadOf(int pass, int step) {
    return kByNibbles ? step : pass * kPassQuads + step;
  }
  PLIMSOLL_INLINE static uint32_t Start(const QuantizedSlice& x, int pass) {
    if constexpr (kBits == 5) return x.start_5_bits;
    if constexpr (kBits == 6) return x.start_6_bits[pass];
    if constexpr (kBits == 7) return x.start_7_bits[pass] + (kGroups == 1 ? x.start_7_bits[1] : 0);
    return 0;
  }
  PLIMSOLL_INLINE static U Dot(U sums, U weights, U x) {
    if constexpr (kWidensSteps)
      return sums + reinterpret_cast<U>(V::Total(V::Dot(U{}, weights, x)));
    return V::Dot(sums, weights, x);
  }
  PLIMSOLL_INLINE static typename V::F Total(U sums) {
    if constexpr (kWidensSteps) return ToFloat<V>(sums);
    return ToFloat<V>(V::Total(sums));
  }
};

// Three-bit quants are moved up by this many bits, and multiplied as six-bit ones are.
template <typename Block>
inline constexpr int kLift = Block::kBits == 3 ? 3 : 0;

// Levels are multiplied as the quants of Q8_0 are.
template <typename Block>
inline constexpr int kProductBits = Block::kHasLevels ? 8 : Block::kBits + kLift<Block>;

// Each level plus 128: its low nibble, its high nibble, and the whole byte.
inline constexpr struct LevelBytes {
  constexpr LevelBytes() {
    for (int quant = 0; quant < 16; ++quant) {
      tables[2][quant] = LevelOf(quant) + 128;
      tables[1][quant] = tables[2][quant] >> 4;
      tables[0][quant] = tables[2][quant] & 15;
    }
  }
  uint8_t tables[3][16] = {};
} kLevelBytes;

// The part of a quant's zero that Scheme::Start leaves to the offsets.
template <typename Block>
inline constexpr float kZeroShift = Block::kHasLevels ? -128
                                    : HasHighPart(Block::kBits)
                                        ? (1 << (Block::kBits - 1)) - Block::kZero
                                        : -Block::kZero;

template <typename V, typename Block>
using SchemeOf = Scheme<V, kProductBits<Block>, kSliceColumns / Block::kGroupValues,
                        Block::kHasOffset || kZeroShift<Block> != 0>;

// The scales and offsets of up to a chunk of a panel.
struct alignas(64) ChunkFactors {
  float scales[kChunkSlices][2][kPanelRows];   // [slice, pass, row]
  float offsets[kChunkSlices][2][kPanelRows];  // [slice, group, row]
};

// `factor` times a field of Packed::lines, which counts from `lowest`.
template <typename V, typename Block>
PLIMSOLL_INLINE typename V::F TimesField(typename V::F factor, const Packed<Block>& packed, int row,
                                         int field, int lowest) {
  using U = typename V::U;
  if constexpr (Block::kGroupBits == 0) return factor;
  const int line = field * Block::kGroupBits / 32;
  const int shift = field * Block::kGroupBits % 32;
  U bits = Load<U>(&packed.lines[line][row]) >> shift;
  if (shift + Block::kGroupBits > 32) bits |= Load<U>(&packed.lines[line + 1][row]) << (32 - shift);
  return factor * ToFloat<V>((bits & ((1u << Block::kGroupBits) - 1)) + lowest);
}

template <typename V, typename Block>
PLIMSOLL_INLINE void UnpackFactors(const Packed<Block>& packed, int first_slice,
                                   ChunkFactors& out) {
  using F = typename V::F;
  using S = SchemeOf<V, Block>;
  for (int row = 0; row < kPanelRows; row += V::kLanes) {
    const F block_scale = V::LoadF16(&packed.factors[0][row]) * (1.0f / (1 << kLift<Block>));
    const F block_offset = V::LoadF16(&packed.factors[packed.kFactors - 1][row]);
    PLIMSOLL_UNROLL
    for (int group = 0; group < Block::kGroups; ++group) {
      const int slice = first_slice + group / S::kGroups;
      float* offsets = &out.offsets[slice][group % S::kGroups][row];
      const F scale = TimesField<V>(block_scale, packed, row, group, Block::kMinGroupScale);
      Store(scale, &out.scales[slice][group % S::kGroups][row]);
      if constexpr (S::kByNibbles) Store(scale * 16, &out.scales[slice][1][row]);
      if constexpr (Block::kHasOffset) {
        F offset = TimesField<V>(block_offset, packed, row, Block::kGroups + group, 0);
        if constexpr (kZeroShift<Block> != 0) offset += scale * kZeroShift<Block>;
        Store(offset, offsets);
      } else if constexpr (S::kHasOffset) {
        Store(scale * kZeroShift<Block>, offsets);
      }
    }
  }
}

// The quants of up to a chunk, unpacked as they are asked for.
template <typename V, typename Block>
struct PackedQuants {
  using S = SchemeOf<V, Block>;
  using U = typename V::U;

  PLIMSOLL_INLINE U Quad(unsigned slice, int pass, int step, int row) const {
    constexpr int kSlices = Packed<Block>::kSlices;
    const Line* lines = &blocks[slice / kSlices].lines[Packed<Block>::FirstLineOf(slice % kSlices)];
    const QuadPart low = LowPart(Block::kBits, S::QuadOf(pass, step));
    U quants = Load<U>(&lines[low.line][row]) >> low.shift & low.mask;
    if constexpr (Block::kHasLevels) {
      return V::Lookup(kLevelBytes.tables[S::kByNibbles ? pass : 2], quants);
    }
    if constexpr (S::kByNibbles) quants = quants >> (4 * pass) & 0x0f0f0f0fu;
    quants <<= kLift<Block>;
    if constexpr (HasHighPart(Block::kBits)) {
      const QuadPart high = HighPart(Block::kBits, S::QuadOf(pass, step));
      const U bits = Load<U>(&lines[high.line][row]);
      constexpr int kTo = LowBits(Block::kBits) + kLift<Block>;
      quants |= (high.shift < kTo ? bits << (kTo - high.shift) : bits >> (high.shift - kTo)) &
                (high.mask << kTo);
    }
    return quants;
  }

  const Packed<Block>* blocks;
};

// The same, unpacked once for many tokens.
template <typename V, typename S>
struct alignas(64) UnpackedQuants {
  PLIMSOLL_INLINE typename V::U Quad(unsigned slice, int pass, int step, int row) const {
    return Load<typename V::U>(&lines[slice][pass * S::kPassQuads + step][row]);
  }

  template <typename Block>
  void Fill(PackedQuants<V, Block> packed, int slices) {
    for (int slice = 0; slice < slices; ++slice) {
      for (int row = 0; row < kPanelRows; row += V::kLanes) {
        PLIMSOLL_UNROLL
        for (int i = 0; i < S::kPasses * S::kPassQuads; ++i) {
          Store(packed.Quad(slice, i / S::kPassQuads, i % S::kPassQuads, row),
                &lines[slice][i][row]);
        }
      }
    }
  }

  Line lines[kChunkSlices][S::kPasses * S::kPassQuads];
};

// Slices within one chunk of a panel, times the same slices of some tokens.
struct IntegerProduct {
  const ChunkFactors* factors;
  int slices;
  const QuantizedSlice* x;  // [tokens, kChunkSlices]
  float* sums;              // [tokens, kPanelRows]
};

template <typename V>
inline constexpr int kIntegerTileSums = V::kRegisters / 2;

// One pass over one slice, for kTokens tokens and the kVectors vectors of rows from `row` on.
template <typename V, typename S, int kTokens, int kVectors, typename Quants>
PLIMSOLL_INLINE void MultiplyPass(const Quants& quants, const IntegerProduct& product, int slice,
                                  int pass, int row, Lookahead& ahead) {
  using F = typename V::F;
  using U = typename V::U;
  // The lines to prefetch for each slice. Too many at once hold up the loads behind them.
  constexpr int kLines = CeilDiv((S::kBits + 1) * kVectors * V::kLanes, 16);
  constexpr int kSteps = S::kPasses * S::kPassQuads;
  constexpr bool kSpread = S::kByNibbles && kLines > kSteps;
  if (pass == 0) ahead.Fetch<kSpread ? kLines - kSteps : kLines>();
  const QuantizedSlice* x = product.x + slice;
  U dots[kTokens][kVectors];
  PLIMSOLL_UNROLL
  for (int step = 0; step < S::kPassQuads; ++step) {
    if constexpr (kSpread) ahead.Fetch<1>();
    U weights[kVectors];
    PLIMSOLL_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      weights[v] = quants.Quad(slice, pass, step, row + v * V::kLanes);
    }
    PLIMSOLL_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      const QuantizedSlice& token = x[t * kChunkSlices];
      const U quad = U{} + Load<uint32_t>(token.quants + 4 * S::QuadOf(pass, step));
      PLIMSOLL_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        dots[t][v] = S::Dot(step == 0 ? U{} + S::Start(token, pass) : dots[t][v], weights[v], quad);
      }
    }
  }
  const float* scales = product.factors->scales[slice][pass] + row;
  const float* offsets = product.factors->offsets[slice][S::kOffsetsByHalves ? pass : 0] + row;
  PLIMSOLL_UNROLL
  for (int t = 0; t < kTokens; ++t) {
    const F token_scale = Splat<V>(x[t * kChunkSlices].scale);
    const QuantizedSlice& token = x[t * kChunkSlices];
    const F token_sum = Splat<V>(!S::kOffsetsByHalves ? token.sum
                                 : pass == 0          ? token.sum - token.second_half_sum
                                                      : token.second_half_sum);
    float* sums = product.sums + t * kPanelRows + row;
    PLIMSOLL_UNROLL
    for (int lane = 0; lane < kVectors * V::kLanes; lane += V::kLanes) {
      const F dot = S::Total(dots[t][lane / V::kLanes]);
      F sum = V::Fma(dot * Load<F>(scales + lane), token_scale, Load<F>(sums + lane));
      if (S::kOffsetsByHalves || (S::kHasOffset && pass == S::kPasses - 1)) {
        sum = V::Fma(Load<F>(offsets + lane), token_sum, sum);
      }
      Store(sum, sums + lane);
    }
  }
  // The registers are needed for the next pass. Without this, GCC keeps the sums on the stack too.
  asm volatile("" ::: "memory");
}

template <typename V, typename S, int kTokens, typename Quants>
void IntegerTiles(const Quants& quants, const IntegerProduct& shared, Lookahead& lookahead) {
  constexpr int kVectors = Smaller(4, TileVectors<V>(kIntegerTileSums<V>, kTokens));
  constexpr int kRows = kVectors * V::kLanes;
  // Copies, which the compiler knows that no store to the sums can change.
  const IntegerProduct product = shared;
  Lookahead ahead = lookahead;
  for (int row = 0; row < kPanelRows; row += kRows) {
    for (int slice = 0; slice < product.slices; ++slice) {
      PLIMSOLL_UNROLL
      for (int pass = 0; pass < S::kPasses; ++pass) {
        MultiplyPass<V, S, kTokens, kVectors>(quants, product, slice, pass, row, ahead);
      }
    }
  }
  lookahead = ahead;
}

// Takes kTokens tokens at a time while there are that many, and the rest in tiles half as large.
template <typename V, typename S, int kTokens, typename Quants>
PLIMSOLL_INLINE void MultiplyIntegers(const Quants& quants, IntegerProduct product, int tokens,
                                      Lookahead& ahead) {
  for (; tokens >= kTokens; tokens -= kTokens) {
    IntegerTiles<V, S, kTokens>(quants, product, ahead);
    product.x += kTokens * kChunkSlices;
    product.sums += kTokens * kPanelRows;
  }
  if constexpr (kTokens > 1) MultiplyIntegers<V, S, kTokens / 2>(quants, product, tokens, ahead);
}

template <typename Block>
inline constexpr size_t kChunkBytes = sizeof(Packed<Block>) * kChunkSlices / Packed<Block>::kSlices;

// How far the prefetches run before the block that is being read.
template <typename Block>
inline constexpr size_t kAheadBytes = kChunkBytes<Block> + 1024;

// For a few tokens and blocks smaller than a chunk. Taking all of a chunk's factors first would
// defeat the processor's own prefetcher, and cost a sixth of the speed. A call for each block would
// cost as much, hence `flatten`.
template <typename V, typename Block>
[[gnu::flatten]] void MultiplyBlockByBlock(const Packed<Block>* block, const Activations& x,
                                           int first_token, int num_tokens, float* sums) {
  constexpr int kBlockSlices = Packed<Block>::kSlices;
  ChunkFactors factors;
  const unsigned slices = x.columns / kSliceColumns;
  for (unsigned slice = 0; slice < slices; slice += kBlockSlices, ++block) {
    UnpackFactors<V>(*block, 0, factors);
    const ptrdiff_t token = ptrdiff_t{slice / kChunkSlices} * x.num_tokens + first_token;
    const IntegerProduct product = {&factors, kBlockSlices,
                                    x.slices + token * kChunkSlices + slice % kChunkSlices, sums};
    Lookahead ahead = LookAt(block, kAheadBytes<Block>, sizeof(*block));
    MultiplyIntegers<V, SchemeOf<V, Block>, 4>(PackedQuants<V, Block>{block}, product, num_tokens,
                                               ahead);
  }
}

// KernelTable::multiply for a quantised panel.
template <typename V, typename Block>
void MultiplyIntegerPanel(const Packed<Block>* panel, const Activations& x, int first_token,
                          int num_tokens, float* sums) {
  using S = SchemeOf<V, Block>;
  // Up to here, unpacking in registers costs less than a trip through the cache.
  constexpr int kFewTokens = 8;
  constexpr int kBlockSlices = Packed<Block>::kSlices;
  // Blocks of a whole chunk are already read in order below. One loop for both slowed them.
  if constexpr (kBlockSlices < kChunkSlices) {
    if (num_tokens <= kFewTokens) {
      return MultiplyBlockByBlock<V>(panel, x, first_token, num_tokens, sums);
    }
  }
  ChunkFactors factors;
  UnpackedQuants<V, S> unpacked;
  for (int chunk = 0; chunk * kChunkColumns < x.columns; ++chunk) {
    const int slices = Smaller(kChunkColumns, x.columns - chunk * kChunkColumns) / kSliceColumns;
    const PackedQuants<V, Block> packed = {panel + chunk * kChunkSlices / kBlockSlices};
    for (int slice = 0; slice < slices; slice += kBlockSlices) {
      UnpackFactors<V>(packed.blocks[slice / kBlockSlices], slice, factors);
    }
    const IntegerProduct product = {
        &factors, slices, x.slices + (ptrdiff_t{chunk} * x.num_tokens + first_token) * kChunkSlices,
        sums};
    Lookahead ahead =
        LookAt(packed.blocks, kAheadBytes<Block>, kChunkBytes<Block> * slices / kChunkSlices);
    if (kBlockSlices == kChunkSlices && num_tokens <= kFewTokens) {
      MultiplyIntegers<V, S, 4>(packed, product, num_tokens, ahead);
    } else {
      unpacked.Fill(packed, slices);
      MultiplyIntegers<V, S, kIntegerTileSums<V> / 2>(unpacked, product, num_tokens, ahead);
    }
  }
}

}  // namespace plimsoll::cpu

#endif  // PLIMSOLL_KERNELS_CPU_SIMD_INTEGER_PRODUCT_H_
