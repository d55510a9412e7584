// The vector layer for AVX2 with FMA and F16C.
#include <immintrin.h>

#include "kernels/cpu/simd/make_table.h"

namespace plimsoll::cpu {
namespace {

struct Avx2 {
  static constexpr int kLanes = 8;
  static constexpr int kRegisters = 16;
  static constexpr bool kWideDot = false;
  using F = float __attribute__((vector_size(32)));
  using I = int32_t __attribute__((vector_size(32)));
  using U = uint32_t __attribute__((vector_size(32)));

  static __m256i Raw(U lanes) { return reinterpret_cast<__m256i>(lanes); }

  static F Fma(F a, F b, F c) { return _mm256_fmadd_ps(a, b, c); }
  static F LoadF16(const void* from) { return _mm256_cvtph_ps(Load<__m128i>(from)); }
  static U LoadU16(const void* from) {
    return reinterpret_cast<U>(_mm256_cvtepu16_epi32(Load<__m128i>(from)));
  }
  static U LoadU8(const void* from) {
    return reinterpret_cast<U>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
  }
  static void StoreLowBytes(U lanes, void* to) {
    const __m256i halves = _mm256_shuffle_epi8(Raw(lanes), _mm256_set1_epi32(0x0c080400));
    _mm_storeu_si64(to, _mm_unpacklo_epi32(_mm256_castsi256_si128(halves),
                                           _mm256_extracti128_si256(halves, 1)));
  }

  static U Lookup(const uint8_t* table, U indices) {
    return reinterpret_cast<U>(
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(Load<__m128i>(table)), Raw(indices)));
  }

  template <int kEntries>
  static void LookUpShorts(const uint16_t* table, const void* indices, size_t bytes, void* out) {
    LookUpEachShort(table, indices, bytes, out);
  }

  static U Dot(U sums, U weights, U x) {
    __m256i result = _mm256_add_epi16(Raw(sums), _mm256_maddubs_epi16(Raw(weights), Raw(x)));
    // Keeps the additions in order. GCC would rather make all the products first, and spill them.
    asm volatile("" : "+x"(result));
    return reinterpret_cast<U>(result);
  }
  static I Total(U sums) {
    return reinterpret_cast<I>(_mm256_madd_epi16(Raw(sums), _mm256_set1_epi16(1)));
  }
};

}  // namespace

constinit const KernelTable kAvx2Kernels = MakeKernelTable<Avx2>("AVX2");

}  // namespace plimsoll::cpu
