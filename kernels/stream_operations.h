// For models with several residual streams. kernels/operations.h has the conventions. The
// arithmetic of one value is here too, for both back ends.

#ifndef PLIMSOLL_KERNELS_STREAM_OPERATIONS_H_
#define PLIMSOLL_KERNELS_STREAM_OPERATIONS_H_

#include <cmath>

#include "kernels/operations.h"

namespace plimsoll {

PLIMSOLL_HOST_DEVICE inline float SigmoidOf(float x) { return 1 / (1 + expf(-x)); }

// With `wide` of [num_tokens, streams, hidden], and `narrow` of [num_tokens, hidden]:
struct StreamsArgs {
  static constexpr char kName[] = "streams";
  enum Step {
    kSpread,     // wide[s] = narrow
    kNormalize,  // wide[s] = norm(other[s]) / streams, where `other` is as wide, and so is the gain
    kMix,        // narrow = the sum of wide[s] * sigmoid(other[s]), where `other` is as wide
    kInject,  // wide[s] += 2 * sigmoid(other[s]) * narrow, where `other` is [num_tokens, streams]
  };

  Step step = kSpread;
  int num_tokens = 0;
  int streams = 0;
  int hidden = 0;
  float* wide = nullptr;
  float* narrow = nullptr;
  const float* other = nullptr;
  RmsNorm norm;

  // One column of all the streams, for any step but kNormalize.
  PLIMSOLL_HOST_DEVICE void Apply(int64_t token, int column) const {
    float& one = narrow[token * hidden + column];
    float sum = 0;
    for (int stream = 0; stream < streams; ++stream) {
      const int64_t index = (token * streams + stream) * hidden + column;
      if (step == kSpread) wide[index] = one;
      if (step == kMix) sum += wide[index] * SigmoidOf(other[index]);
      if (step == kInject) wide[index] += 2 * SigmoidOf(other[token * streams + stream]) * one;
    }
    if (step == kMix) one = sum;
  }
};

// Adds what a token's n-grams have looked up to each stream x:
//   g = sigmoid(signed square root of (norm(key) . norm(x) / sqrt(hidden))) * value
//   x += g + silu(convolution(norm(g)))
// The convolution is causal, and its taps are `dilation` tokens apart. The batch's table and the
// entries of `states` work as in DeltaNetArgs.
struct NgramArgs {
  static constexpr char kName[] = "n-grams";

  Batch batch;
  int streams = 0;
  int hidden = 0;
  float* x = nullptr;             // [num_tokens, streams, hidden]
  float* keys = nullptr;          // The same. They are overwritten with norm(g).
  const float* values = nullptr;  // [num_tokens, hidden]
  const float *key_gain = nullptr, *query_gain = nullptr,
              *filter_gain = nullptr;  // [streams, hidden]
  float epsilon = 0;
  const float* filters = nullptr;  // [streams * hidden, taps]. The last tap is on the newest token.
  int taps = 0;
  int dilation = 0;
  float* states = nullptr;  // [entries, history(), streams * hidden]

  PLIMSOLL_HOST_DEVICE int history() const { return (taps - 1) * dilation; }

  // Of one stream of one token, over some of its columns.
  struct Sums {
    float keys = 0, queries = 0, values = 0;  // Of squares.
    float product = 0;
  };
  PLIMSOLL_HOST_DEVICE void Add(int64_t token, int stream, int column, Sums& sums) const {
    const int channel = stream * hidden + column;
    const int64_t index = token * streams * hidden + channel;
    const float key = keys[index], query = x[index], value = values[token * hidden + column];
    sums.keys += key * key;
    sums.queries += query * query;
    sums.values += value * value;
    sums.product += key * key_gain[channel] * query * query_gain[channel];
  }

  // What multiplies the value, to make g and to normalise that.
  struct Factors {
    float gate, norm;
  };
  PLIMSOLL_HOST_DEVICE Factors FactorsOf(const Sums& sums) const {
    const auto size = static_cast<float>(hidden);
    const float score = sums.product / sqrtf(sums.keys / size + epsilon) /
                        sqrtf(sums.queries / size + epsilon) / sqrtf(size);
    const float root = sqrtf(fabsf(score) < 1e-6f ? 1e-6f : fabsf(score));
    const float gate = SigmoidOf(score == 0 ? 0 : copysignf(root, score));
    return {gate, gate / sqrtf(gate * gate * sums.values / size + epsilon)};
  }
  PLIMSOLL_HOST_DEVICE void Gate(int64_t token, int stream, int column, Factors factors) const {
    const int channel = stream * hidden + column;
    const int64_t index = token * streams * hidden + channel;
    const float value = values[token * hidden + column];
    x[index] += factors.gate * value;
    keys[index] = factors.norm * value * filter_gain[channel];
  }

  // One channel of a whole run, after Gate.
  PLIMSOLL_HOST_DEVICE void Convolve(const Run& run, int channel) const {
    const int64_t width = int64_t{streams} * hidden;
    const int32_t* entries = batch.page_table + int64_t{run.slot} * batch.pages_per_slot;
    const float* before = states + entries[0] * width * history() + channel;
    float* after = states + entries[1] * width * history() + channel;
    const auto input = [&](int token) {
      if (token >= 0) return keys[(run.first_token + token) * width + channel];
      return run.first_position == 0 ? 0 : before[(history() + token) * width];
    };
    for (int token = 0; token < run.num_tokens; ++token) {
      float sum = 0;
      for (int tap = 0; tap < taps; ++tap) {
        sum += filters[int64_t{channel} * taps + tap] * input(token - (taps - 1 - tap) * dilation);
      }
      x[(run.first_token + token) * width + channel] += sum * SigmoidOf(sum);
    }
    for (int i = 0; i < history(); ++i) after[i * width] = input(run.num_tokens - history() + i);
  }
};

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_STREAM_OPERATIONS_H_
