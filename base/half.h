// The two 16-bit float formats, held as their bits. Narrowing rounds to nearest, ties to even.
#ifndef PLIMSOLL_BASE_HALF_H_
#define PLIMSOLL_BASE_HALF_H_

#include <cstdint>
#include <cstring>

#include "base/arithmetic.h"

namespace plimsoll {

// std::bit_cast, for C++17 and for device code.
template <typename To, typename From>
PLIMSOLL_HOST_DEVICE inline To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

PLIMSOLL_HOST_DEVICE inline float F16ToFloat(uint16_t half) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
#else
  const uint32_t sign = (half & 0x8000u) << 16;
  const uint32_t magnitude = half & 0x7fffu;
  if (magnitude < 0x0400u) {
    return BitCast<float>(sign | BitCast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f));
  }
  const uint32_t exponent_shift = magnitude >= 0x7c00u ? 255 - 31 : 127 - 15;
  return BitCast<float>(sign | ((magnitude << 13) + (exponent_shift << 23)));
#endif
}

PLIMSOLL_HOST_DEVICE inline uint16_t FloatToF16(float value) {
#ifdef __CUDA_ARCH__
  uint16_t half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
#else
  const uint32_t sign = (BitCast<uint32_t>(value) >> 16) & 0x8000u;
  const uint32_t magnitude = BitCast<uint32_t>(value) & 0x7fffffffu;
  if (magnitude > 0x7f800000u) return sign | 0x7e00u;
  if (magnitude >= BitCast<uint32_t>(65520.0f)) return sign | 0x7c00u;
  if (magnitude < BitCast<uint32_t>(0x1p-14f)) {
    // Floats next to 0.5 are as far apart as subnormal halves, so the addition does the rounding.
    return sign | (BitCast<uint32_t>(BitCast<float>(magnitude) + 0.5f) - BitCast<uint32_t>(0.5f));
  }
  const uint32_t rounded = magnitude + 0x0fffu + ((magnitude >> 13) & 1);
  return sign | ((rounded - ((127u - 15u) << 23)) >> 13);
#endif
}

PLIMSOLL_HOST_DEVICE inline float Bf16ToFloat(uint16_t half) {
  return BitCast<float>(uint32_t{half} << 16);
}

PLIMSOLL_HOST_DEVICE inline uint16_t FloatToBf16(float value) {
  const uint32_t bits = BitCast<uint32_t>(value);
  if ((bits & 0x7fffffffu) > 0x7f800000u) return (bits >> 16) | 0x40u;
  return (bits + 0x7fffu + ((bits >> 16) & 1)) >> 16;
}

}  // namespace plimsoll

#endif  // PLIMSOLL_BASE_HALF_H_
