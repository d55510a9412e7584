// Brings keys or values from the cache into shared memory, as the 16-bit floats that tensor cores
// take. A warp brings one slab: kDims dimensions of one page of one head.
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

// A block has one feed for keys and one for values, and they take turns. Each turn of a feed is:
// Start if there is more to bring, Commit in any case, and Finish after the other feed's Commit.
// The slab must be free from Start on, and other threads may read it after Finish and a barrier.
template <typename Block, int kDims, bool = Block::kQuantized>
class KvFeed;

// Floats go straight to shared memory.
template <typename Block, int kDims>
class KvFeed<Block, kDims, false> {
 public:
  using Half = Block;

  PLIMSOLL_DEVICE void Start(const KvCache& cache, KvSide side, const SlabPlace& place,
                             KvSlab<kDims>& slab) {
    constexpr int kLanesPerKey = kDims / 8;
    const KvStrip<Block> strip(cache, place.page, side, place.kv_head);
    const int column = Lane() % kLanesPerKey * 8;
    const int dim = min(place.first_dim + column, cache.head_dim - 8);
#pragma unroll
    for (int first = 0; first < kPageTokens; first += kWarpLanes / kLanesPerKey) {
      const int key = first + Lane() / kLanesPerKey;
      CopyAsync(&slab[key][column], strip.At(place.NearestKey(key), dim));
    }
  }

  PLIMSOLL_DEVICE void Commit() { CommitCopies(); }
  PLIMSOLL_DEVICE void Finish(KvSlab<kDims>& /*slab*/) { AwaitCopyGroups<1>(); }
};

// Quants wait in registers, and are unpacked when their turn comes.
template <typename Block, int kDims>
class KvFeed<Block, kDims, true> {
 public:
  using Half = BlockF16;

  PLIMSOLL_DEVICE void Start(const KvCache& cache, KvSide side, const SlabPlace& place,
                             KvSlab<kDims>& /*slab*/) {
    const KvStrip<Block> strip(cache, place.page, side, place.kv_head);
    const int dim = min(place.first_dim + Column(), cache.head_dim - 16);
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      waiting_[round] = strip.ReadSixteen(place.NearestKey(Key(round)), dim);
    }
  }

  PLIMSOLL_DEVICE void Commit() {}

  PLIMSOLL_DEVICE void Finish(KvSlab<kDims>& slab) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      Store(&slab[Key(round)][Column()], waiting_[round].EightAsF16(0));
      Store(&slab[Key(round)][Column() + 8], waiting_[round].EightAsF16(1));
    }
  }

 private:
  static constexpr int kLanesPerKey = kDims / 16;
  static constexpr int kRounds = kPageTokens * kLanesPerKey / kWarpLanes;

  PLIMSOLL_DEVICE static int Column() { return Lane() % kLanesPerKey * 16; }
  PLIMSOLL_DEVICE static int Key(int round) { return (round * kWarpLanes + Lane()) / kLanesPerKey; }

  typename KvStrip<Block>::Sixteen waiting_[kRounds];
};

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_ATTENTION_KV_FEED_CUH_
