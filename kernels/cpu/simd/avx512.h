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

  // Takes the table in parts that registers hold. A permutation chooses among 64 entries.
  template <int kEntries>
  static void LookUpShorts(const uint16_t* table, const void* indices, size_t bytes, void* out) {
    constexpr int kPart = Smaller(kEntries, 512);
    for (int first = 0; first < kEntries; first += kPart) {
      __m512i part[kPart / 32];
      PLIMSOLL_UNROLL
      for (int i = 0; i < kPart / 32; ++i) part[i] = Load<__m512i>(table + first + 32 * i);
      const __m512i lowest = _mm512_set1_epi16(static_cast<int16_t>(first));
      for (size_t i = 0; i < bytes; i += sizeof(__m512i)) {
        const auto wanted = Load<__m512i>(static_cast<const char*>(indices) + i);
        if (const __m512i found = Choose<kPart>(part, wanted); kPart == kEntries) {
          Store(found, static_cast<char*>(out) + i);
        } else {
          _mm512_mask_storeu_epi16(static_cast<char*>(out) + i,
                                   _mm512_cmpge_epu16_mask(wanted, lowest), found);
        }
      }
    }
  }

  template <int kEntries>
  PLIMSOLL_INLINE static __m512i Choose(const __m512i* table, __m512i indices) {
    const __mmask32 is_high = _mm512_test_epi16_mask(indices, _mm512_set1_epi16(kEntries / 2));
    if constexpr (kEntries == 128) {
      // Lanes that the mask leaves out keep their indices.
      const __m512i high = _mm512_mask2_permutex2var_epi16(table[2], indices, is_high, table[3]);
      return _mm512_mask2_permutex2var_epi16(table[0], high, ~is_high, table[1]);
    } else {
      return _mm512_mask_blend_epi16(is_high, Choose<kEntries / 2>(table, indices),
                                     Choose<kEntries / 2>(table + kEntries / 64, indices));
    }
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
