// The vocabulary is never sorted. Each filter first finds a cheap bound that its lowest logit
// cannot be under, and then selects among the few logits above that.
#include "kernels/cpu/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>
#include <span>

#include "base/half.h"
#include "kernels/sampling.h"

namespace plimsoll::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Long enough to be worth one vector test, and short enough that most hold nothing of interest.
constexpr int kStretch = 128;

// Calls visit(token) in order for each logit that is at least `floor`, which `visit` may raise.
template <typename Visitor>
void ForEachAtLeast(const KernelTable& kernels, std::span<const float> logits, const float& floor,
                    const Visitor& visit) {
  const int size = static_cast<int>(logits.size());
  for (int first = 0; first < size; first += kStretch) {
    const int end = std::min(size, first + kStretch);
    if (kernels.find_peak(&logits[first], end - first).largest < floor) continue;
    for (int token = first; token < end; ++token) {
      if (logits[token] >= floor) visit(token);
    }
  }
}

// A row of logits after penalties and biases.
class Distribution {
 public:
  Distribution(const KernelTable& kernels, std::span<const float> logits, float largest,
               float temperature)
      : kernels_(kernels),
        logits_(logits),
        largest_(largest),
        temperature_(temperature),
        coldness_(std::min(1 / temperature, std::numeric_limits<float>::max())) {}

  // The lowest logit that the filters keep. `scratch` has room for all the logits.
  float Floor(const SampleSettings& settings, float* scratch) const {
    const bool has_top_k = settings.top_k > 0 && settings.top_k < std::ssize(logits_);
    float floor = -kInfinity;
    std::span<float> kept;
    if (has_top_k) {
      // A mask may leave fewer than k.
      const float bound = std::max(TopKBound(settings.top_k), std::numeric_limits<float>::lowest());
      kept = Collect(logits_, bound, scratch);
      const auto last = kept.begin() + std::min<int64_t>(settings.top_k, std::ssize(kept)) - 1;
      std::nth_element(kept.begin(), last, kept.end(), std::greater());
      floor = *last;
      kept = Collect(kept, floor, scratch);
    }
    if (settings.top_p < 1) {
      const std::span<const float> left = has_top_k ? kept : logits_;
      const double mass = MassOf(left);
      // Even all together, tokens this unlikely weigh less than what top_p leaves out.
      const double negligible = 0.5 * (1 - settings.top_p) * mass / std::ssize(left);
      floor = LowestWithin(Collect(left, LogitOf(negligible), scratch), settings.top_p * mass);
    }
    return settings.min_p > 0 ? std::max(floor, LogitOf(settings.min_p)) : floor;
  }

  // `best` is a token with the largest logit.
  int Sample(uint64_t key, int best, float floor) const {
    floor = std::max(floor, largest_ - temperature_ * (kMaxGumbelNoise - kMinGumbelNoise));
    float best_score = GumbelNoise(key, best);
    ForEachAtLeast(kernels_, logits_, floor, [&](int token) {
      const float scaled = (logits_[token] - largest_) * coldness_;
      const float uniform = UniformNoise(key, token);
      // The exponent alone bounds the noise, which spares nearly every token its logarithms.
      const auto halvings = static_cast<float>(128 - (BitCast<int32_t>(uniform) >> 23));
      if (scaled + halvings * std::numbers::ln2_v<float> < best_score) return;
      const float score = scaled + GumbelFromUniform(uniform);
      if (score > best_score) {
        best_score = score;
        best = token;
      }
    });
    return best;
  }

 private:
  // Weights are relative to the likeliest token's.
  double MassOf(std::span<const float> logits) const {
    return kernels_.sum_exp(logits.data(), static_cast<int>(logits.size()), largest_, coldness_);
  }
  float LogitOf(double weight) const {
    return largest_ + temperature_ * static_cast<float>(std::log(std::min(weight, 1.0)));
  }

  // `out` may be where `logits` starts.
  std::span<float> Collect(std::span<const float> logits, float floor, float* out) const {
    size_t count = 0;
    ForEachAtLeast(kernels_, logits, floor, [&](int token) { out[count++] = logits[token]; });
    return {out, count};
  }

  // Each of k separate stretches holds a logit that is at least this.
  float TopKBound(int k) const {
    const int length = static_cast<int>(logits_.size()) / k;
    float bound = kInfinity;
    for (int i = 0; i < k; ++i) {
      bound = std::min(bound, kernels_.find_peak(&logits_[i * length], length).largest);
    }
    return bound;
  }

  // The last logit that it takes, from the largest down, to gather `mass`. Reorders `logits`.
  float LowestWithin(std::span<float> logits, double mass) const {
    while (logits.size() > 1) {
      const size_t half = logits.size() / 2;
      std::nth_element(logits.begin(), logits.begin() + half, logits.end(), std::greater());
      const double upper = MassOf(logits.first(half));
      if (upper >= mass) {
        logits = logits.first(half);
      } else {
        mass -= upper;
        logits = logits.subspan(half);
      }
    }
    return logits[0];
  }

  const KernelTable& kernels_;
  std::span<const float> logits_;
  float largest_;
  float temperature_;
  float coldness_;  // 1 / temperature
};

void ListLikeliest(const KernelTable& kernels, std::span<const float> logits, int count,
                   double log_total, SampleResult& result) {
  float top[kMaxTopLogprobs];
  std::fill_n(top, count, -kInfinity);
  std::fill_n(result.top_tokens, count, -1);
  ForEachAtLeast(kernels, logits, top[count - 1], [&](int token) {
    if (logits[token] == top[count - 1]) return;
    int place = count - 1;
    for (; place > 0 && top[place - 1] < logits[token]; --place) {
      top[place] = top[place - 1];
      result.top_tokens[place] = result.top_tokens[place - 1];
    }
    top[place] = logits[token];
    result.top_tokens[place] = token;
  });
  for (int i = 0; i < count; ++i) result.top_logprobs[i] = static_cast<float>(top[i] - log_total);
}

void ApplyPenalties(std::span<float> logits, const uint16_t* history,
                    const SampleSettings& settings) {
  for (size_t token = 0; token < logits.size(); ++token) {
    if (history[token] != 0) logits[token] = Penalize(logits[token], history[token], settings);
  }
}

void ApplyMask(std::span<float> logits, const uint32_t* mask) {
  for (size_t first = 0; first < logits.size(); first += 32) {
    const std::span<float> part =
        logits.subspan(first, std::min<size_t>(32, logits.size() - first));
    const uint32_t word = mask[first / 32];
    if (word == 0) {
      std::ranges::fill(part, -kInfinity);
      continue;
    }
    for (uint32_t barred = ~word; barred != 0; barred &= barred - 1) {
      const size_t bit = std::countr_zero(barred);
      if (bit < part.size()) part[bit] = -kInfinity;
    }
  }
}

}  // namespace

void SampleRow(const KernelTable& kernels, const SampleArgs& args, int row, float* scratch) {
  const SampleSettings& settings = args.settings[row];
  const std::span<const float> given(args.logits + int64_t{row} * args.vocab, args.vocab);
  SampleResult& result = args.results[row];
  result = {.token = -1};
  const Peak peak = kernels.find_peak(given.data(), args.vocab);
  if (!peak.all_finite) return;

  uint16_t* history = settings.history_row < 0
                          ? nullptr
                          : args.history + int64_t{settings.history_row} * args.vocab;
  std::span<const float> logits = given;
  float largest = peak.largest;
  if (history != nullptr || settings.num_biases > 0 || settings.mask_row >= 0) {
    const std::span<float> adjusted(scratch + args.vocab, args.vocab);
    std::ranges::copy(given, adjusted.begin());
    if (history != nullptr) ApplyPenalties(adjusted, history, settings);
    for (int i = 0; i < settings.num_biases; ++i) {
      const LogitBias& bias = args.biases[settings.first_bias + i];
      adjusted[bias.token] += bias.bias;
    }
    // Penalties far out of range can overflow, and the filters need logits that compare.
    const Peak adjusted_peak = kernels.find_peak(adjusted.data(), args.vocab);
    if (!std::isfinite(adjusted_peak.largest)) return;
    if (!adjusted_peak.all_finite &&
        std::ranges::any_of(adjusted, [](float logit) { return std::isnan(logit); })) {
      return;
    }
    logits = adjusted;
    largest = adjusted_peak.largest;
    if (settings.mask_row >= 0) {
      ApplyMask(adjusted, args.masks + int64_t{settings.mask_row} * MaskWords(args.vocab));
      largest = kernels.find_peak(adjusted.data(), args.vocab).largest;
      if (!std::isfinite(largest)) return;
    }
  }

  int token = args.vocab;
  ForEachAtLeast(kernels, logits, largest, [&](int tied) { token = std::min(token, tied); });
  if (settings.temperature > 0) {
    const Distribution distribution(kernels, logits, largest, settings.temperature);
    token = distribution.Sample(NoiseKey(settings.seed, settings.position), token,
                                distribution.Floor(settings, scratch));
  }
  result.token = token;
  if (history != nullptr) history[token] = CountOnce(history[token]);

  if (settings.top_logprobs < 0) return;
  const double log_total =
      peak.largest + std::log(kernels.sum_exp(given.data(), args.vocab, peak.largest, 1));
  result.logprob = static_cast<float>(given[token] - log_total);
  if (settings.top_logprobs == 0) return;
  ListLikeliest(kernels, given, settings.top_logprobs, log_total, result);
}

}  // namespace plimsoll::cpu
