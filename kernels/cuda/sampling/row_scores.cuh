// A row's logits on their way to being its scores, and its result.
#ifndef PLIMSOLL_KERNELS_CUDA_SAMPLING_ROW_SCORES_CUH_
#define PLIMSOLL_KERNELS_CUDA_SAMPLING_ROW_SCORES_CUH_

#include "kernels/cuda/sampling/selection.cuh"
#include "kernels/operations.h"

namespace plimsoll::cuda {

// Null if the row has no penalties.
PLIMSOLL_DEVICE uint16_t* HistoryOf(const SampleArgs& args, const SampleSettings& settings) {
  if (settings.history_row < 0) return nullptr;
  return args.history + int64_t{settings.history_row} * args.vocab;
}

// The scores of the tokens from `begin` to `end`. Every method is called by the whole block.
struct ScoreRange {
  float* values;   // The whole row's, in the scratch: [vocab rounded up to 4].
  int begin, end;  // The first is a multiple of 4.

  template <typename Visitor>
  PLIMSOLL_DEVICE void ForEach(Visitor visit) const {
#pragma unroll 2
    for (int token = begin + 4 * Thread(); token < end; token += 4 * kSampleThreads) {
      const auto four = Load<uint4>(values + token);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (token + i < end) visit(BitCast<float>(WordOf(four, i)), token + i);
      }
    }
  }

  // False if one of the logits is not finite.
  PLIMSOLL_DEVICE bool CopyLogits(const SampleArgs& args, int row) const {
    constexpr int kInFlight = 8;
    const float* logits = args.logits + int64_t{row} * args.vocab;
    float faults = 0;
    for (int first = begin + Thread(); first < end; first += kInFlight * kSampleThreads) {
      float read[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        read[i] = logits[min(first + i * kSampleThreads, end - 1)];
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * kSampleThreads < end) values[first + i * kSampleThreads] = read[i];
        if (!(fabsf(read[i]) < INFINITY)) faults = 1;
      }
    }
    return BlockReduce(faults, Plus{}, Tallies().sums) == 0;
  }

  PLIMSOLL_DEVICE float SumOfExponentials(float largest) const {
    float sum = 0;
    ForEach([&](float score, int /*token*/) { sum += expf(score - largest); });
    return BlockReduce(sum, Plus{}, Tallies().sums);
  }

  // Step 2 of SampleArgs.
  PLIMSOLL_DEVICE void Adjust(const SampleArgs& args, const SampleSettings& settings) const {
    if (const uint16_t* history = HistoryOf(args, settings)) {
#pragma unroll 4
      for (int token = begin + Thread(); token < end; token += kSampleThreads) {
        const uint16_t entry = history[token];
        if (entry != 0) values[token] = Penalize(values[token], entry, settings);
      }
      __syncthreads();
    }
    for (int i = Thread(); i < settings.num_biases; i += kSampleThreads) {
      const LogitBias bias = args.biases[settings.first_bias + i];
      if (begin <= bias.token && bias.token < end) values[bias.token] += bias.bias;
    }
    __syncthreads();
    if (settings.mask_row < 0) return;
    const uint32_t* mask = args.masks + int64_t{settings.mask_row} * MaskWords(args.vocab);
#pragma unroll 4
    for (int token = begin + Thread(); token < end; token += kSampleThreads) {
      if (!MaskAllows(mask, token)) values[token] = -INFINITY;
    }
    __syncthreads();
  }
};

// `log_sum` is the log of the softmax's denominator, and `best` the best of the logits.
template <typename Scores>
PLIMSOLL_DEVICE void WriteTopLogprobs(const Scores& logits, uint64_t best, int count, float log_sum,
                                      SampleResult& result) {
  Rank(logits, best, count, [&](int rank, uint64_t candidate) {
    result.top_tokens[rank] = TokenOf(candidate);
    result.top_logprobs[rank] = candidate != 0 ? ScoreOf(candidate) - log_sum : -INFINITY;
  });
}

// For one thread.
PLIMSOLL_DEVICE void WriteSample(const SampleArgs& args, int row, int token, float log_sum) {
  const SampleSettings& settings = args.settings[row];
  SampleResult& result = args.results[row];
  result.token = token;
  if (token < 0) return;
  const float* logits = args.logits + int64_t{row} * args.vocab;
  result.logprob = settings.top_logprobs >= 0 ? logits[token] - log_sum : 0;
  if (uint16_t* history = HistoryOf(args, settings)) history[token] = CountOnce(history[token]);
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_SAMPLING_ROW_SCORES_CUH_
