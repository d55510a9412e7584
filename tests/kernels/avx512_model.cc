// The AVX-512 kernels for any processor: the same source, over scalar versions of the intrinsics
// that it calls. This checks the algorithms at 16 lanes, and nothing of the instructions that a
// compiler makes of the real ones.
#include "tests/kernels/avx512_model.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "base/half.h"

namespace {

using __m128i = int64_t __attribute__((vector_size(16)));
using __m256i = int64_t __attribute__((vector_size(32)));
using __m512i = int64_t __attribute__((vector_size(64)));
using __mmask32 = uint32_t;
using __m512 = float __attribute__((vector_size(64)));

template <typename Lane, typename Vector>
auto Lanes(Vector vector) {
  return std::bit_cast<std::array<Lane, sizeof(Vector) / sizeof(Lane)>>(vector);
}

// The vector whose lane i is lane_at(i). Kept out of line, or the kernels take minutes to compile.
template <typename Vector, typename Lane, typename Function>
[[gnu::noinline]] Vector Build(const Function& lane_at) {
  std::array<Lane, sizeof(Vector) / sizeof(Lane)> lanes;
  for (size_t i = 0; i < lanes.size(); ++i) lanes[i] = static_cast<Lane>(lane_at(i));
  return std::bit_cast<Vector>(lanes);
}

__m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c) {
  return Build<__m512, float>([&](size_t i) { return std::fma(a[i], b[i], c[i]); });
}
__m512 _mm512_cvtph_ps(__m256i a) {
  return Build<__m512, float>(
      [x = Lanes<uint16_t>(a)](size_t i) { return plimsoll::F16ToFloat(x[i]); });
}
__m512i _mm512_cvtepu16_epi32(__m256i a) {
  return Build<__m512i, int32_t>([x = Lanes<uint16_t>(a)](size_t i) { return x[i]; });
}
__m512i _mm512_cvtepu8_epi32(__m128i a) {
  return Build<__m512i, int32_t>([x = Lanes<uint8_t>(a)](size_t i) { return x[i]; });
}
__m128i _mm512_cvtepi32_epi8(__m512i a) {
  return Build<__m128i, int8_t>([x = Lanes<int32_t>(a)](size_t i) { return x[i]; });
}
template <typename Test>
[[gnu::noinline]] __mmask32 MaskOfShorts(__m512i a, __m512i b, Test test) {
  const auto x = Lanes<uint16_t>(a), y = Lanes<uint16_t>(b);
  __mmask32 mask = 0;
  for (size_t i = 0; i < x.size(); ++i) mask |= __mmask32{test(x[i], y[i])} << i;
  return mask;
}
__mmask32 _mm512_test_epi16_mask(__m512i a, __m512i b) {
  return MaskOfShorts(a, b, [](int x, int y) { return (x & y) != 0; });
}
__mmask32 _mm512_cmpge_epu16_mask(__m512i a, __m512i b) {
  return MaskOfShorts(a, b, [](int x, int y) { return x >= y; });
}
__m512i _mm512_mask_blend_epi16(__mmask32 mask, __m512i a, __m512i b) {
  return Build<__m512i, int16_t>([mask, x = Lanes<int16_t>(a), y = Lanes<int16_t>(b)](size_t i) {
    return mask >> i & 1 ? y[i] : x[i];
  });
}
__m512i _mm512_mask2_permutex2var_epi16(__m512i a, __m512i indices, __mmask32 mask, __m512i b) {
  return Build<__m512i, uint16_t>([mask, x = Lanes<uint16_t>(a), y = Lanes<uint16_t>(b),
                                   k = Lanes<uint16_t>(indices)](size_t i) {
    return mask >> i & 1 ? (k[i] & 32 ? y : x)[k[i] % 32] : k[i];
  });
}
void _mm512_mask_storeu_epi16(void* to, __mmask32 mask, __m512i a) {
  const auto x = Lanes<uint16_t>(a);
  for (size_t i = 0; i < x.size(); ++i) {
    if (mask >> i & 1) std::memcpy(static_cast<char*>(to) + 2 * i, &x[i], 2);
  }
}
__m512i _mm512_set1_epi16(int16_t a) {
  return Build<__m512i, int16_t>([=](size_t) { return a; });
}
__m512i _mm512_broadcast_i32x4(__m128i a) {
  return Build<__m512i, int32_t>([x = Lanes<int32_t>(a)](size_t i) { return x[i % 4]; });
}
__m512i _mm512_shuffle_epi8(__m512i a, __m512i b) {
  return Build<__m512i, uint8_t>([x = Lanes<uint8_t>(a), y = Lanes<uint8_t>(b)](size_t i) {
    return y[i] >= 128 ? 0 : x[i / 16 * 16 + y[i] % 16];
  });
}
__m512i _mm512_add_epi16(__m512i a, __m512i b) {
  return Build<__m512i, int16_t>(
      [x = Lanes<int16_t>(a), y = Lanes<int16_t>(b)](size_t i) { return x[i] + y[i]; });
}
__m512i _mm512_madd_epi16(__m512i a, __m512i b) {
  return Build<__m512i, int32_t>([x = Lanes<int16_t>(a), y = Lanes<int16_t>(b)](size_t i) {
    return int64_t{x[2 * i]} * y[2 * i] + x[2 * i + 1] * y[2 * i + 1];
  });
}
__m512i _mm512_maddubs_epi16(__m512i a, __m512i b) {
  return Build<__m512i, int16_t>([x = Lanes<uint8_t>(a), y = Lanes<int8_t>(b)](size_t i) {
    return std::clamp(x[2 * i] * y[2 * i] + x[2 * i + 1] * y[2 * i + 1], INT16_MIN, INT16_MAX);
  });
}
__m512i _mm512_dpbusd_epi32(__m512i sums, __m512i a, __m512i b) {
  return Build<__m512i, int32_t>(
      [start = Lanes<int32_t>(sums), x = Lanes<uint8_t>(a), y = Lanes<int8_t>(b)](size_t i) {
        int64_t sum = start[i];
        for (size_t byte = 4 * i; byte < 4 * i + 4; ++byte) sum += x[byte] * y[byte];
        return sum;
      });
}

}  // namespace

#define PLIMSOLL_UNROLL
#include "kernels/cpu/simd/avx512.h"
#include "kernels/cpu/simd/make_table.h"

namespace plimsoll::cpu {

constinit const KernelTable kAvx512Model = MakeKernelTable<Avx512<false>>("AVX-512 model");
constinit const KernelTable kAvx512VnniModel = MakeKernelTable<Avx512<true>>("AVX-512 VNNI model");

}  // namespace plimsoll::cpu
