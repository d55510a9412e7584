// How keys and values lie in a page: [keys, values][kv_heads] strips of kPageTokens tokens each.
// A float strip is [token][dim]. A quantised strip has its quants in that order, then its scales.
#ifndef PLIMSOLL_KERNELS_CUDA_COMMON_KV_CACHE_CUH_
#define PLIMSOLL_KERNELS_CUDA_COMMON_KV_CACHE_CUH_

#include <cstddef>
#include <cstdint>

#include "kernels/blocks.h"
#include "kernels/cuda/common/kernel.cuh"
#include "kernels/operations.h"

namespace plimsoll::cuda {

enum KvSide { kKeys, kValues };

// The largest score of no keys at all. It is finite, so that two of them can be subtracted.
inline constexpr float kNoScore = -1e30f;

// The first position that `position` attends to.
PLIMSOLL_DEVICE int OldestKey(const AttendArgs& args, int position) {
  return args.window > 0 ? max(position + 1 - args.window, 0) : 0;
}

// The softmax's denominator, from the sum of the keys' weights, which are 2^(score - largest).
PLIMSOLL_DEVICE float WithSink(const AttendArgs& args, int head, float largest, float total) {
  return args.sinks != nullptr ? total + Exp2(args.sinks[head] * kLog2E - largest) : total;
}

// Padding's page. Writing to its strips does nothing, and they must not be read.
inline constexpr int kNoPage = -1;

// The page that holds a position of a slot.
PLIMSOLL_DEVICE int PageOf(const Batch& batch, int slot, int position) {
  if (slot == kPaddingSlot) return kNoPage;
  const uint32_t index = static_cast<uint32_t>(position) / kPageTokens;
  return batch.page_table[int64_t{slot} * batch.pages_per_slot + index];
}

// The keys or the values of one head in one page. `position` is the token's in its sequence.
template <typename Block, bool = Block::kQuantized>
class KvStrip;

template <typename Block>
PLIMSOLL_DEVICE std::byte* StripAt(const KvCache& cache, int page, KvSide side, int head) {
  const int bytes = cache.head_dim / Block::kValues * static_cast<int>(sizeof(Block)) * kPageTokens;
  return cache.pages + (side * cache.kv_heads + head) * bytes +
         int64_t{page} * (2 * cache.kv_heads * bytes);
}

template <typename Block>
class KvStrip<Block, false> {
 public:
  using Eight = EightFloats<Block>;

  PLIMSOLL_DEVICE KvStrip(const KvCache& cache, int page, KvSide side, int head)
      : values_(reinterpret_cast<Block*>(StripAt<Block>(cache, page, side, head))),
        head_dim_(cache.head_dim),
        is_kept_(page != kNoPage) {}

  PLIMSOLL_DEVICE Block* At(int position, int dim) const {
    return values_ + ((position & (kPageTokens - 1)) * head_dim_ + dim);
  }
  PLIMSOLL_DEVICE Eight Read(int position, int dim) const { return Eight::Read(At(position, dim)); }
  PLIMSOLL_DEVICE void Write(int position, int dim, const Block& block) const {
    if (is_kept_) *At(position, dim) = block;
  }

 private:
  Block* values_;
  int head_dim_;
  bool is_kept_;
};

template <typename Block>
class KvStrip<Block, true> {
 public:
  // Q8_0 has a signed byte for each value. Q4_0 has the first four in low nibbles, the rest in
  // high.
  struct Eight {
    uint2 quants;
    uint16_t scale;

    PLIMSOLL_DEVICE void Unpack(float (&values)[8]) const {
      const float step = F16ToFloat(scale);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const uint32_t bytes = Block::kBits == 8 ? (i < 4 ? quants.x : quants.y) ^ 0x80808080u
                                                 : (quants.x >> (i / 4 * 4)) & 0x0f0f0f0fu;
        // The byte goes into the low bits of 2^23, which is faster than converting an integer.
        const float biased = BitCast<float>(__byte_perm(bytes, 0x4b000000u, 0x7440 + i % 4));
        values[i] = (biased - (0x1p23f + Block::kZero)) * step;
      }
    }
  };

  // Two of those, which share their scale.
  struct Sixteen {
    uint4 quants;
    uint16_t scale;

    PLIMSOLL_DEVICE uint4 EightAsF16(int which) const {
      // A byte goes into the low bits of 1024, which is faster than converting an integer.
      constexpr uint32_t kBias = 0x64006400u, kZeros = kBias + Block::kZero * 0x10001u;
      const auto pair = [&](int i) {
        const uint32_t bytes = Block::kBits == 8
                                   ? WordOf(quants, 2 * which + i / 2) ^ 0x80808080u
                                   : (WordOf(quants, which) >> (i / 2 * 4)) & 0x0f0f0f0fu;
        return RescalePair(__byte_perm(bytes, kBias, i % 2 == 0 ? 0x5150 : 0x5352), kZeros,
                           scale * 0x10001u, 0);
      };
      return {pair(0), pair(1), pair(2), pair(3)};
    }
  };

  PLIMSOLL_DEVICE KvStrip(const KvCache& cache, int page, KvSide side, int head)
      : bytes_(StripAt<Block>(cache, page, side, head)),
        head_dim_(cache.head_dim),
        is_kept_(page != kNoPage) {}

  PLIMSOLL_DEVICE Eight Read(int position, int dim) const {
    Eight eight{};
    if constexpr (Block::kBits == 8) {
      eight.quants = Load<uint2>(Quants(position, dim));
    } else {
      eight.quants.x = Load<uint32_t>(Quants(position, dim));
    }
    eight.scale = Load<uint16_t>(Scale(position, dim));
    return eight;
  }

  // `dim` is a multiple of 16.
  PLIMSOLL_DEVICE Sixteen ReadSixteen(int position, int dim) const {
    const auto scale = Load<uint16_t>(Scale(position, dim));
    if constexpr (Block::kBits == 8) {
      return {Load<uint4>(Quants(position, dim)), scale};
    } else {
      const auto quants = Load<uint2>(Quants(position, dim));
      return {{quants.x, quants.y, 0, 0}, scale};
    }
  }

  PLIMSOLL_DEVICE void Write(int position, int dim, const Block& block) const {
    if (!is_kept_) return;
#pragma unroll
    for (int i = 0; i < Block::kValues; i += 8) {
      const uint32_t first = block.Quants4(i), second = block.Quants4(i + 4);
      if constexpr (Block::kBits == 8) {
        Store(Quants(position, dim + i), uint2{first ^ 0x80808080u, second ^ 0x80808080u});
      } else {
        Store(Quants(position, dim + i), first | second << 4);
      }
    }
    Store(Scale(position, dim), block.scale);
  }

 private:
  PLIMSOLL_DEVICE uint32_t Index(int position, int dim) const {
    return (position & (kPageTokens - 1)) * head_dim_ + dim;
  }
  PLIMSOLL_DEVICE std::byte* Quants(int position, int dim) const {
    return bytes_ + Index(position, dim) * Block::kBits / 8;
  }
  PLIMSOLL_DEVICE std::byte* Scale(int position, int dim) const {
    return bytes_ + head_dim_ * (kPageTokens * Block::kBits / 8) +
           Index(position, dim) / Block::kValues * 2;
  }

  std::byte* bytes_;
  int head_dim_;
  bool is_kept_;
};

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_COMMON_KV_CACHE_CUH_
