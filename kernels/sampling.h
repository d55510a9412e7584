// The arithmetic of SampleArgs that both back ends must do alike. Compiles as C++17 too, for nvcc.
// Changing the noise changes every seeded answer.
#ifndef PLIMSOLL_KERNELS_SAMPLING_H_
#define PLIMSOLL_KERNELS_SAMPLING_H_

#include <cmath>
#include <cstdint>

#include "base/arithmetic.h"
#include "kernels/shapes.h"

namespace plimsoll {

// GumbelNoise lies between these, so a token further than their difference below the best never
// wins.
inline constexpr float kMinGumbelNoise = -2.82f;
inline constexpr float kMaxGumbelNoise = 22.88f;

// The finaliser of SplitMix64.
PLIMSOLL_HOST_DEVICE inline uint64_t MixBits(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
  return bits ^ (bits >> 31);
}

inline constexpr uint64_t kGoldenRatioBits = 0x9e3779b97f4a7c15u;

// The key of one sample.
PLIMSOLL_HOST_DEVICE inline uint64_t NoiseKey(uint64_t seed, int32_t position) {
  return MixBits(MixBits(seed + kGoldenRatioBits) + static_cast<uint32_t>(position));
}

// Uniform in (0, 1), and finest near 0, which is where a token's chance to win is decided.
PLIMSOLL_HOST_DEVICE inline float UniformNoise(uint64_t key, int32_t token) {
  const auto bits =
      static_cast<uint32_t>(MixBits(key + static_cast<uint32_t>(token) * kGoldenRatioBits) >> 32);
  const float uniform = (static_cast<float>(bits) + 0.5f) * 0x1p-32f;
  return uniform < 1 ? uniform : 1 - 0x1p-24f;
}

// Falls as `uniform` rises, and is never above -log(uniform).
PLIMSOLL_HOST_DEVICE inline float GumbelFromUniform(float uniform) {
  return -logf(-log1pf(-uniform));
}

PLIMSOLL_HOST_DEVICE inline float GumbelNoise(uint64_t key, int32_t token) {
  return GumbelFromUniform(UniformNoise(key, token));
}

// A logit after the penalties that its token's history `entry` earns.
PLIMSOLL_HOST_DEVICE inline float Penalize(float logit, uint16_t entry,
                                           const SampleSettings& settings) {
  if (entry == 0) return logit;
  logit = logit > 0 ? logit / settings.repetition_penalty : logit * settings.repetition_penalty;
  const int count = entry & kCountMask;
  if (count == 0) return logit;
  return logit -
         fmaf(static_cast<float>(count), settings.frequency_penalty, settings.presence_penalty);
}

// A history entry after its token has been produced once more.
PLIMSOLL_HOST_DEVICE inline uint16_t CountOnce(uint16_t entry) {
  return (entry & kCountMask) == kCountMask ? entry : entry + 1;
}

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_SAMPLING_H_
