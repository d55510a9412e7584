// The arithmetic of RoutingRule, which the back ends share. Ranks must choose the same experts, so
// it uses only operations that every processor rounds alike.

#ifndef PLIMSOLL_KERNELS_SIGMOID_ROUTING_H_
#define PLIMSOLL_KERNELS_SIGMOID_ROUTING_H_

#include <cmath>

#include "base/arithmetic.h"
#include "base/half.h"

namespace plimsoll {

PLIMSOLL_HOST_DEVICE inline float RoutingSigmoid(float score) {
  if (score != score) return score;
  const float x = fmaxf(-fabsf(score), -80);
  const float twos = rintf(x * 1.44269504f);
  const float rest = fmaf(twos, -3.19461849e-5f, fmaf(twos, -0x1.62ep-1f, x));  // x - twos * ln 2
  float series = fmaf(rest, 1.0f / 5040, 1.0f / 720);
  series = fmaf(fmaf(fmaf(series, rest, 1.0f / 120), rest, 1.0f / 24), rest, 1.0f / 6);
  series = fmaf(fmaf(fmaf(series, rest, 0.5f), rest, 1), rest, 1);
  const float small = series * BitCast<float>((static_cast<int>(twos) + 127) << 23);
  return (score < 0 ? small : 1) / (1 + small);
}

// What an expert is chosen by. Never NaN, so that any two can be compared.
PLIMSOLL_HOST_DEVICE inline float MeritOf(float score, const float* choice_bias, int expert) {
  const float merit = RoutingSigmoid(score) + (choice_bias != nullptr ? choice_bias[expert] : 0);
  return merit == merit ? fmaxf(merit, -1e30f) : INFINITY;
}

PLIMSOLL_HOST_DEVICE inline float MeritOfGroup(const float* merits, int size) {
  float best = -INFINITY, second = -INFINITY;
  for (int i = 0; i < size; ++i) {
    second = fmaxf(second, fminf(best, merits[i]));
    best = fmaxf(best, merits[i]);
  }
  return best + second;
}

// How many come before this one. The lowest index is first among equals.
PLIMSOLL_HOST_DEVICE inline int PlaceAmong(const float* merits, int count, int index) {
  int place = 0;
  for (int other = 0; other < count; ++other) {
    place += other < index ? merits[other] >= merits[index] : merits[other] > merits[index];
  }
  return place;
}

// Joins the sum of the chosen sigmoids, which may all be zero.
inline constexpr float kLeastSigmoidTotal = 1e-20f;

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_SIGMOID_ROUTING_H_
