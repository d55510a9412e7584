// Brings keys and values from the cache into shared memory, as the 16-bit floats that tensor cores
// take. In each step a warp brings one slab of each: kDims dimensions of one page of one head.
//
// Keys outside a tile's range may be stale, and dimensions past the head's are not there. Each is
// read as the nearest that is, so that no load waits in a branch. Such keys get no weight, and such
// dimensions meet zeros in the queries and are never written.
#ifndef PLIMSOLL_KERNELS_CUDA_ATTENTION_KV_FEED_CUH_
#define PLIMSOLL_KERNELS_CUDA_ATTENTION_KV_FEED_CUH_

#include "kernels/cuda/attention/tile_work.cuh"
#include "kernels/cuda/common/kv_cache.cuh"

namespace plimsoll::cuda {

// The 8 after each key spread ldmatrix's rows over the banks.
template <int kDims>
using KvSlab = uint16_t[kPageTokens][kDims + 8];

// Where a slab comes from.
struct SlabPlace {
  KeyRange keys;
  int kv_head;
  int first_dim;
  int first_key;  // Starts a page.
  int page;       // The one that holds NearestKey(0).

  PLIMSOLL_DEVICE int NearestKey(int in_page) const {
    return min(max(first_key + in_page, keys.begin), keys.end - 1);
  }
};

// After Start, each step calls the other four methods in their order. `next` is the following
// step's place, if `has_next`. What is awaited may be read after a barrier, and the block is done
// with a side's slabs when it calls Refill for them.
template <typename Block, int kDims, bool = Block::kQuantized>
class KvFeed;

// Floats go straight to shared memory. Each side is asked for as soon as its slab is free, so both
// are on their way for most of a step. A side's copies are one group, an empty one at the end, and
// the sides take turns: so the group that is awaited is always the last but one.
template <typename Block, int kDims>
class KvFeed<Block, kDims, false> {
 public:
  using Half = Block;

  PLIMSOLL_DEVICE KvFeed(const KvCache& cache, KvSlab<kDims>& keys, KvSlab<kDims>& values)
      : cache_(cache), keys_(keys), values_(values) {}

  PLIMSOLL_DEVICE void Start(const SlabPlace& first) {
    RefillKeys(true, first);
    RefillValues(true, first);
  }

  PLIMSOLL_DEVICE void AwaitKeys(bool /*has_next*/, const SlabPlace& /*next*/) {
    AwaitCopyGroups<1>();
  }
  PLIMSOLL_DEVICE void RefillKeys(bool has_next, const SlabPlace& next) {
    if (has_next) Copy(kKeys, next, keys_);
    CommitCopies();
  }
  PLIMSOLL_DEVICE void AwaitValues() { AwaitCopyGroups<1>(); }
  PLIMSOLL_DEVICE void RefillValues(bool has_next, const SlabPlace& next) {
    if (has_next) Copy(kValues, next, values_);
    CommitCopies();
  }

 private:
  PLIMSOLL_DEVICE void Copy(KvSide side, const SlabPlace& place, KvSlab<kDims>& slab) {
    constexpr int kLanesPerKey = kDims / 8;
    const KvStrip<Block> strip(cache_, place.page, side, place.kv_head);
    const int column = Lane() % kLanesPerKey * 8;
    const int dim = min(place.first_dim + column, cache_.head_dim - 8);
#pragma unroll
    for (int first = 0; first < kPageTokens; first += kWarpLanes / kLanesPerKey) {
      const int key = first + Lane() / kLanesPerKey;
      CopyAsync(&slab[key][column], strip.At(place.NearestKey(key), dim));
    }
  }

  const KvCache& cache_;
  KvSlab<kDims>& keys_;
  KvSlab<kDims>& values_;
};

// Quants wait in registers. ptxas counts all of a loop's loads together, so to use one is to wait
// for all. Both sides are therefore unpacked at once, and the next are on their way for a whole
// step.
template <typename Block, int kDims>
class KvFeed<Block, kDims, true> {
 public:
  using Half = BlockF16;

  PLIMSOLL_DEVICE KvFeed(const KvCache& cache, KvSlab<kDims>& keys, KvSlab<kDims>& values)
      : cache_(cache), keys_(keys), values_(values) {}

  PLIMSOLL_DEVICE void Start(const SlabPlace& place) {
    const KvStrip<Block> keys(cache_, place.page, kKeys, place.kv_head);
    const KvStrip<Block> values(cache_, place.page, kValues, place.kv_head);
    const int dim = min(place.first_dim + Column(), cache_.head_dim - 16);
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      waiting_keys_[round] = keys.ReadSixteen(place.NearestKey(Key(round)), dim);
      waiting_values_[round] = values.ReadSixteen(place.NearestKey(Key(round)), dim);
    }
  }

  PLIMSOLL_DEVICE void AwaitKeys(bool has_next, const SlabPlace& next) {
    Unpack(waiting_keys_, keys_);
    Unpack(waiting_values_, values_);
    if (has_next) Start(next);
  }
  PLIMSOLL_DEVICE void RefillKeys(bool /*has_next*/, const SlabPlace& /*next*/) {}
  PLIMSOLL_DEVICE void AwaitValues() {}
  PLIMSOLL_DEVICE void RefillValues(bool /*has_next*/, const SlabPlace& /*next*/) {}

 private:
  static constexpr int kLanesPerKey = kDims / 16;
  static constexpr int kRounds = kPageTokens * kLanesPerKey / kWarpLanes;
  using Waiting = typename KvStrip<Block>::Sixteen[kRounds];

  PLIMSOLL_DEVICE static int Column() { return Lane() % kLanesPerKey * 16; }
  PLIMSOLL_DEVICE static int Key(int round) { return (round * kWarpLanes + Lane()) / kLanesPerKey; }

  PLIMSOLL_DEVICE static void Unpack(const Waiting& waiting, KvSlab<kDims>& slab) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      Store(&slab[Key(round)][Column()], waiting[round].EightAsF16(0));
      Store(&slab[Key(round)][Column() + 8], waiting[round].EightAsF16(1));
    }
  }

  const KvCache& cache_;
  KvSlab<kDims>& keys_;
  KvSlab<kDims>& values_;
  Waiting waiting_keys_, waiting_values_;
};

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_ATTENTION_KV_FEED_CUH_
