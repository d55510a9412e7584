// The vector layer for AVX-512 F and BW. Include the intrinsics first: <immintrin.h>, or the tests'
// model of them.
#ifndef PLIMSOLL_KERNELS_CPU_SIMD_AVX512_H_
#define PLIMSOLL_KERNELS_CPU_SIMD_AVX512_H_

#include "kernels/cpu/simd/vector.h"

namespace plimsoll::cpu {
namespace {

template <bool kVnni>
struct Avx512 {
  static constexpr int kLanes = 16;
  static constexpr int kRegisters = 32;
  static constexpr bool kWideDot = kVnni;
  using F = float __attribute__((vector_size(64)));
  using I = int32_t __attribute__((vector_size(64)));
  using U = uint32_t __attribute__((vector_size(64)));

  static __m512i Raw(U lanes) { return reinterpret_cast<__m512i>(lanes); }

  static F Fma(F a, F b, F c) { return _mm512_fmadd_ps(a, b, c); }
  static F LoadF16(const void* from) { return _mm512_cvtph_ps(Load<__m256i>(from)); }
  static U LoadU16(const void* from) {
    return reinterpret_cast<U>(_mm512_cvtepu16_epi32(Load<__m256i>(from)));
  }
  static U LoadU8(const void* from) {
    return reinterpret_cast<U>(_mm512_cvtepu8_epi32(Load<__m128i>(from)));
  }
  static void StoreLowBytes(U lanes, void* to) { Store(_mm512_cvtepi32_epi8(Raw(lanes)), to); }

  static U Lookup(const uint8_t* table, U indices) {
    return reinterpret_cast<U>(
        _mm512_shuffle_epi8(_mm512_broadcast_i32x4(Load<__m128i>(table)), Raw(indices)));
  }

  static U Dot(U sums, U weights, U x) {
    __m512i result;
    if constexpr (kVnni) {
      result = _mm512_dpbusd_epi32(Raw(sums), Raw(weights), Raw(x));
    } else {
      result = _mm512_add_epi16(Raw(sums), _mm512_maddubs_epi16(Raw(weights), Raw(x)));
    }
#ifdef __AVX512F__
    // Keeps the additions in order. GCC would rather make all the products first, and spill them.
    asm volatile("" : "+v"(result));
#endif
    return reinterpret_cast<U>(result);
  }
  static I Total(U sums) {
    if constexpr (kVnni) return reinterpret_cast<I>(sums);
    return reinterpret_cast<I>(_mm512_madd_epi16(Raw(sums), _mm512_set1_epi16(1)));
  }
};

}  // namespace
}  // namespace plimsoll::cpu

#endif  // PLIMSOLL_KERNELS_CPU_SIMD_AVX512_H_
