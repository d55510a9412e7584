// Choosing among scores, by a whole block. Nothing is sorted, and every sum that decides a sample
// is of integers, so a sample depends neither on how threads are scheduled nor on how many blocks
// share a row.
//
// `Scores` is anything whose ForEach(visit) calls visit(score, token) for the thread's share.
#ifndef PLIMSOLL_KERNELS_CUDA_SAMPLING_SELECTION_CUH_
#define PLIMSOLL_KERNELS_CUDA_SAMPLING_SELECTION_CUH_

#include "kernels/cuda/common/kernel.cuh"
#include "kernels/sampling.h"

namespace plimsoll::cuda {

inline constexpr int kSampleWarps = 32;
inline constexpr int kSampleThreads = kSampleWarps * kWarpLanes;
inline constexpr int kDigits = 256;

// The shared memory of every sampling kernel.
struct SharedTallies {
  uint64_t candidates[kSampleWarps];
  float sums[kSampleWarps];
  // A weight for each digit. Each lane adds to a column of its own, so lanes never collide.
  uint32_t low_words[kDigits][kWarpLanes];
  uint32_t carries[kDigits];
  uint64_t warp_weights[kDigits / kWarpLanes];
  uint64_t still_needed;
  uint32_t prefix;
  uint32_t listed;
};

PLIMSOLL_DEVICE SharedTallies& Tallies() { return *SharedMemory<SharedTallies>(); }

// Orders as the floats do.
PLIMSOLL_DEVICE uint32_t KeyOf(float score) {
  const uint32_t bits = score == 0 ? 0 : BitCast<uint32_t>(score);
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}

PLIMSOLL_DEVICE float ScoreOfKey(uint32_t key) {
  return BitCast<float>(key >> 31 ? key & 0x7fffffffu : ~key);
}

// A candidate is larger if its score is, or else if its token is lower. 0 is none.
PLIMSOLL_DEVICE uint64_t Candidate(float score, int token) {
  return uint64_t{KeyOf(score)} << 32 | ~static_cast<uint32_t>(token);
}
PLIMSOLL_DEVICE float ScoreOf(uint64_t candidate) {
  return ScoreOfKey(static_cast<uint32_t>(candidate >> 32));
}
PLIMSOLL_DEVICE int TokenOf(uint64_t candidate) { return static_cast<int>(~candidate); }

// The largest of candidate(score, token).
template <typename Scores, typename Function>
PLIMSOLL_DEVICE uint64_t Best(const Scores& scores, Function candidate) {
  uint64_t best = 0;
  scores.ForEach([&](float score, int token) { best = Larger{}(best, candidate(score, token)); });
  return BlockReduce(best, Larger{}, Tallies().candidates);
}

template <typename Scores>
PLIMSOLL_DEVICE uint64_t BestBelow(const Scores& scores, uint64_t limit = ~uint64_t{0}) {
  return Best(scores, [=](float score, int token) {
    return Candidate(score, token) < limit ? Candidate(score, token) : 0;
  });
}

template <typename Scores>
PLIMSOLL_DEVICE uint64_t Best(const Scores& scores) {
  return Best(scores, [](float score, int token) { return Candidate(score, token); });
}

// Thread 0 calls note(rank, candidate) for each of the first `count`, of which `best` is the first.
template <typename Scores, typename Note>
PLIMSOLL_DEVICE void Rank(const Scores& scores, uint64_t best, int count, Note note) {
  for (int rank = 0; rank < count; ++rank) {
    if (rank > 0) best = BestBelow(scores, best);
    if (Thread() == 0) note(rank, best);
  }
}

// Thread d < kDigits gets the weight of the keys that have `prefix` above the byte at `shift`, and
// d in that byte.
template <typename Scores, typename Weight>
PLIMSOLL_DEVICE uint64_t Tally(const Scores& scores, Weight weight_of, uint32_t prefix, int shift) {
  SharedTallies& shared = Tallies();
  for (int digit = Warp(); digit < kDigits; digit += kSampleWarps) {
    shared.low_words[digit][Lane()] = 0;
  }
  if (Thread() < kDigits) shared.carries[Thread()] = 0;
  __syncthreads();
  scores.ForEach([&](float score, int /*token*/) {
    const uint32_t digit = (KeyOf(score) ^ prefix) >> shift;
    const uint32_t weight = digit < kDigits ? weight_of(score) : 0;
    if (weight == 0) return;
    const uint32_t before = atomicAdd(&shared.low_words[digit][Lane()], weight);
    if (before + weight < before) atomicAdd(&shared.carries[digit], 1u);
  });
  __syncthreads();
  if (Thread() >= kDigits) return 0;
  uint64_t total = uint64_t{shared.carries[Thread()]} << 32;
#pragma unroll 8
  for (int i = 0; i < kWarpLanes; ++i) {
    total += shared.low_words[Thread()][(Lane() + i) % kWarpLanes];
  }
  return total;
}

// The score at which the weights, added from the top down, first reach needed(their total). Finds
// its key a byte at a time.
template <typename Scores, typename Weight, typename Needed>
PLIMSOLL_DEVICE float Cutoff(const Scores& scores, Weight weight_of, Needed needed_of) {
  SharedTallies& shared = Tallies();
  uint32_t prefix = 0;
  uint64_t needed = 0;
#pragma unroll 1
  for (int shift = 24; shift >= 0; shift -= 8) {
    const uint64_t weight = Tally(scores, weight_of, prefix, shift);
    uint64_t above = 0;
    if (Thread() < kDigits) {
      const Scan<uint64_t> scan = WarpScan(weight);
      above = scan.total - scan.before - weight;
      if (Lane() == 0) shared.warp_weights[Warp()] = scan.total;
    }
    __syncthreads();
    if (Thread() < kDigits) {
      uint64_t total = 0;
      for (int warp = 0; warp < kDigits / kWarpLanes; ++warp) {
        total += shared.warp_weights[warp];
        if (warp > Warp()) above += shared.warp_weights[warp];
      }
      if (shift == 24) needed = Larger{}(uint64_t{1}, needed_of(total));
      if (needed > total) needed = total;
      if (above < needed && needed <= above + weight) {
        shared.prefix = prefix | threadIdx.x << shift;
        shared.still_needed = needed - above;
      }
    }
    __syncthreads();
    prefix = shared.prefix;
    needed = shared.still_needed;
  }
  return ScoreOfKey(prefix);
}

// Steps 3 and 4 of SampleArgs, for a row whose largest score is known.
struct Draw {
  PLIMSOLL_DEVICE Draw(const SampleSettings& settings, int vocab, float largest)
      : settings(settings),
        largest(largest),
        coldness(fminf(1 / settings.temperature, 1e30f)),
        has_top_k(settings.top_k > 0 && settings.top_k < vocab) {}

  PLIMSOLL_DEVICE bool IsGreedy() const {
    return settings.temperature <= 0 || !(fabsf(largest) < INFINITY);
  }
  PLIMSOLL_DEVICE float Tempered(float score) const { return (score - largest) * coldness; }
  // For top_p.
  PLIMSOLL_DEVICE uint32_t Weight(float score) const {
    return static_cast<uint32_t>(rintf(expf(Tempered(score)) * 0x1p31f));
  }

  template <typename Scores>
  PLIMSOLL_DEVICE float LowestOfTopK(const Scores& scores) const {
    return Cutoff(
        scores, [](float /*score*/) { return 1u; },
        [&](uint64_t /*total*/) { return static_cast<uint64_t>(settings.top_k); });
  }

  // `scores` may lack tokens that the filters are sure to drop. Those that count towards top_p's
  // whole weigh `lacking_weight` together.
  template <typename Scores>
  PLIMSOLL_DEVICE float Lowest(const Scores& scores, uint64_t lacking_weight) const {
    const float lowest = has_top_k ? LowestOfTopK(scores) : -INFINITY;
    if (settings.top_p >= 1) return lowest;
    return Cutoff(
        scores, [&](float score) { return score < lowest ? 0 : Weight(score); },
        [&](uint64_t total) {
          const auto whole = static_cast<double>(total + lacking_weight);
          return static_cast<uint64_t>(ceil(whole * settings.top_p));
        });
  }

  // -1 if no score is in the running.
  template <typename Scores>
  PLIMSOLL_DEVICE int Winner(const Scores& scores, float lowest) const {
    const float floor = fmaxf(logf(fminf(settings.min_p, 1)), kMinGumbelNoise - kMaxGumbelNoise);
    const uint64_t key = NoiseKey(settings.seed, settings.position);
    return TokenOf(Best(scores, [&](float score, int token) {
      if (score < lowest || Tempered(score) < floor) return uint64_t{0};
      return Candidate(Tempered(score) + GumbelNoise(key, token), token);
    }));
  }

  const SampleSettings& settings;
  float largest;
  float coldness;
  bool has_top_k;
};

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_SAMPLING_SELECTION_CUH_
