// The sampler: one block for each row. Nothing is sorted, and every sum that decides a sample is of
// integers, so a sample does not depend on how threads are scheduled.
#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/cuda/common/kernel.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/sampling.h"

namespace plimsoll::cuda {
namespace {

constexpr int kWarps = 32;
constexpr int kThreads = kWarps * kWarpLanes;
constexpr int kDigits = 256;

struct SampleParameters {
  static constexpr char kName[] = "sample";
  SampleArgs args;
  int first_row;
  float* scores;  // [rows of this launch, vocab rounded up to 4]: logits after penalties and biases
};

struct SharedTallies {
  uint64_t candidates[kWarps];
  float sums[kWarps];
  // A weight for each digit. Each lane adds to a column of its own, so lanes never collide.
  uint32_t low_words[kDigits][kWarpLanes];
  uint32_t carries[kDigits];
  uint64_t weights[kDigits];
  uint64_t still_needed;
  uint32_t prefix;
};

// Orders as the floats do.
PLIMSOLL_DEVICE uint32_t KeyOf(float score) {
  const uint32_t bits = score == 0 ? 0 : BitCast<uint32_t>(score);
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}

PLIMSOLL_DEVICE float ScoreOfKey(uint32_t key) {
  return BitCast<float>(key >> 31 ? key & 0x7fffffffu : ~key);
}

// A candidate is larger if its score is, or else if its token is lower.
PLIMSOLL_DEVICE uint64_t Candidate(float score, int token) {
  return uint64_t{KeyOf(score)} << 32 | ~static_cast<uint32_t>(token);
}
PLIMSOLL_DEVICE float ScoreOf(uint64_t candidate) {
  return ScoreOfKey(static_cast<uint32_t>(candidate >> 32));
}
PLIMSOLL_DEVICE int TokenOf(uint64_t candidate) { return static_cast<int>(~candidate); }

// One row of the scratch. Every method is called by the whole block.
struct Scores {
  float* values;
  int vocab;
  SharedTallies& shared;

  // Calls visit(score, token) for this thread's share.
  template <typename Visitor>
  PLIMSOLL_DEVICE void ForEach(Visitor visit) const {
#pragma unroll 2
    for (int token = 4 * Thread(); token < vocab; token += 4 * kThreads) {
      const auto four = Load<uint4>(values + token);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (token + i < vocab) visit(BitCast<float>(WordOf(four, i)), token + i);
      }
    }
  }

  // The largest of candidate(score, token). A token that is not in the running gives 0.
  template <typename Function>
  PLIMSOLL_DEVICE uint64_t Best(Function candidate) const {
    uint64_t best = 0;
    ForEach([&](float score, int token) { best = Larger{}(best, candidate(score, token)); });
    return BlockReduce(best, Larger{}, shared.candidates);
  }

  // Sets shared.weights to the weight under each value of the key's byte at `shift`, among the keys
  // that have `prefix` above that byte.
  template <typename Weight>
  PLIMSOLL_DEVICE void Tally(Weight weight_of, uint32_t prefix, int shift) const {
    for (int digit = Warp(); digit < kDigits; digit += kWarps) shared.low_words[digit][Lane()] = 0;
    if (Thread() < kDigits) shared.carries[Thread()] = 0;
    __syncthreads();
    ForEach([&](float score, int /*token*/) {
      const uint32_t digit = (KeyOf(score) ^ prefix) >> shift;
      const uint32_t weight = digit < kDigits ? weight_of(score) : 0;
      if (weight == 0) return;
      const uint32_t before = atomicAdd(&shared.low_words[digit][Lane()], weight);
      if (before + weight < before) atomicAdd(&shared.carries[digit], 1u);
    });
    __syncthreads();
    if (Thread() < kDigits) {
      uint64_t total = uint64_t{shared.carries[Thread()]} << 32;
      for (int i = 0; i < kWarpLanes; ++i) {
        total += shared.low_words[Thread()][(Lane() + i) % kWarpLanes];
      }
      shared.weights[Thread()] = total;
    }
    __syncthreads();
  }

  // The score at which the weights, added from the top down, first reach needed(their total). Finds
  // its key a byte at a time.
  template <typename Weight, typename Needed>
  PLIMSOLL_DEVICE float Cutoff(Weight weight_of, Needed needed_of) const {
    uint32_t prefix = 0;
    uint64_t needed = 0;
#pragma unroll 1
    for (int shift = 24; shift >= 0; shift -= 8) {
      Tally(weight_of, prefix, shift);
      if (Thread() < kDigits) {
        uint64_t total = 0, above = 0;
        for (int digit = 0; digit < kDigits; ++digit) {
          total += shared.weights[digit];
          if (digit > Thread()) above += shared.weights[digit];
        }
        if (shift == 24) needed = Larger{}(uint64_t{1}, needed_of(total));
        if (needed > total) needed = total;
        if (above < needed && needed <= above + shared.weights[Thread()]) {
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
};

// Copies the logits. False if one of them is not finite.
PLIMSOLL_DEVICE bool CopyLogits(const float* logits, const Scores& scores) {
  constexpr int kInFlight = 8;
  float faults = 0;
  for (int first = Thread(); first < scores.vocab; first += kInFlight * kThreads) {
    float values[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      values[i] = logits[min(first + i * kThreads, scores.vocab - 1)];
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kThreads < scores.vocab) scores.values[first + i * kThreads] = values[i];
      if (!(fabsf(values[i]) < INFINITY)) faults = 1;
    }
  }
  return BlockReduce(faults, Plus{}, scores.shared.sums) == 0;
}

// Writes the `count` likeliest tokens, and returns the log of the softmax's denominator.
PLIMSOLL_DEVICE float WriteTopLogprobs(const Scores& scores, int count, SampleResult& result) {
  const auto best_below = [&](uint64_t limit) {
    return scores.Best([=](float score, int token) {
      return Candidate(score, token) < limit ? Candidate(score, token) : 0;
    });
  };
  uint64_t best = best_below(~uint64_t{0});
  const float largest = ScoreOf(best);
  float sum = 0;
  scores.ForEach([&](float score, int /*token*/) { sum += expf(score - largest); });
  const float log_sum = largest + logf(BlockReduce(sum, Plus{}, scores.shared.sums));
  for (int i = 0; i < count; ++i) {
    if (i > 0) best = best_below(best);
    if (Thread() != 0) continue;
    result.top_tokens[i] = TokenOf(best);
    result.top_logprobs[i] = best != 0 ? ScoreOf(best) - log_sum : -INFINITY;
  }
  return log_sum;
}

PLIMSOLL_DEVICE void Adjust(const Scores& scores, const SampleSettings& settings,
                            const uint16_t* history, const LogitBias* biases) {
  if (history != nullptr) {
#pragma unroll 8
    for (int token = Thread(); token < scores.vocab; token += kThreads) {
      const uint16_t entry = history[token];
      if (entry != 0) scores.values[token] = Penalize(scores.values[token], entry, settings);
    }
    __syncthreads();
  }
  for (int i = Thread(); i < settings.num_biases; i += kThreads) {
    const LogitBias bias = biases[settings.first_bias + i];
    scores.values[bias.token] += bias.bias;
  }
  __syncthreads();
}

PLIMSOLL_DEVICE void ApplyMask(const Scores& scores, const uint32_t* mask) {
#pragma unroll 8
  for (int token = Thread(); token < scores.vocab; token += kThreads) {
    if (!MaskAllows(mask, token)) scores.values[token] = -INFINITY;
  }
  __syncthreads();
}

PLIMSOLL_DEVICE int SampleToken(const Scores& scores, const SampleSettings& settings) {
  const uint64_t best = scores.Best([](float score, int token) { return Candidate(score, token); });
  const float largest = ScoreOf(best);
  if (settings.temperature <= 0 || !(fabsf(largest) < INFINITY)) return TokenOf(best);

  const float coldness = fminf(1 / settings.temperature, 1e30f);
  const auto tempered = [=](float score) { return (score - largest) * coldness; };
  float lowest = -INFINITY;
  if (settings.top_k > 0 && settings.top_k < scores.vocab) {
    lowest =
        scores.Cutoff([](float /*score*/) { return 1u; },
                      [&](uint64_t /*total*/) { return static_cast<uint64_t>(settings.top_k); });
  }
  if (settings.top_p < 1) {
    lowest = scores.Cutoff(
        [=](float score) {
          return score < lowest ? 0 : static_cast<uint32_t>(rintf(expf(tempered(score)) * 0x1p31f));
        },
        [&](uint64_t total) {
          return static_cast<uint64_t>(ceil(static_cast<double>(total) * settings.top_p));
        });
  }
  const float floor = fmaxf(logf(fminf(settings.min_p, 1)), kMinGumbelNoise - kMaxGumbelNoise);
  const uint64_t key = NoiseKey(settings.seed, settings.position);
  return TokenOf(scores.Best([=](float score, int token) {
    if (score < lowest || tempered(score) < floor) return uint64_t{0};
    return Candidate(tempered(score) + GumbelNoise(key, token), token);
  }));
}

PLIMSOLL_KERNEL(kThreads, 1)
void SampleKernel(const SampleParameters p) {
  AwaitPriorKernel();
  const SampleArgs& args = p.args;
  const int row = p.first_row + static_cast<int>(blockIdx.x);
  const SampleSettings settings = args.settings[row];
  const float* logits = args.logits + int64_t{row} * args.vocab;
  const Scores scores{p.scores + int64_t{blockIdx.x} * RoundUp(args.vocab, 4), args.vocab,
                      *SharedMemory<SharedTallies>()};
  SampleResult& result = args.results[row];
  if (!CopyLogits(logits, scores)) {
    if (Thread() == 0) result.token = -1;
    return;
  }

  const bool wants_logprobs = settings.top_logprobs >= 0;
  const float log_sum =
      wants_logprobs ? WriteTopLogprobs(scores, settings.top_logprobs, result) : 0;
  uint16_t* history = settings.history_row < 0
                          ? nullptr
                          : args.history + int64_t{settings.history_row} * args.vocab;
  Adjust(scores, settings, history, args.biases);
  if (settings.mask_row >= 0) {
    ApplyMask(scores, args.masks + int64_t{settings.mask_row} * MaskWords(args.vocab));
  }
  const int token = SampleToken(scores, settings);
  if (Thread() != 0) return;
  result.token = token;
  result.logprob = wants_logprobs ? logits[token] - log_sum : 0;
  if (history != nullptr) history[token] = CountOnce(history[token]);
}

}  // namespace

void LaunchSample(Stream& stream, const SampleArgs& args, const Workspace& workspace) {
  const int64_t rows_that_fit = workspace.scratch_bytes / 4 / RoundUp(args.vocab, 4);
  const int rows_at_once = static_cast<int>(std::min<int64_t>(rows_that_fit, args.num_rows));
  for (int row = 0; row < args.num_rows; row += rows_at_once) {
    Launch<SampleKernel>(
        stream, {{std::min(rows_at_once, args.num_rows - row)}, kThreads, sizeof(SharedTallies)},
        SampleParameters{args, row, static_cast<float*>(workspace.scratch)});
  }
}

}  // namespace plimsoll::cuda
