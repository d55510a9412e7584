// The vector layer in the compiler's own 128-bit vectors, for any little-endian processor.
#include "kernels/cpu/simd/make_table.h"

namespace plimsoll::cpu {
namespace {

struct Portable {
  static constexpr int kLanes = 4;
  static constexpr int kRegisters = 16;
  static constexpr bool kWideDot = false;
  using F = float __attribute__((vector_size(16)));
  using I = int32_t __attribute__((vector_size(16)));
  using U = uint32_t __attribute__((vector_size(16)));
  using Pairs = uint16_t __attribute__((vector_size(16)));
  using SignedPairs = int16_t __attribute__((vector_size(16)));
  using Shorts = uint16_t __attribute__((vector_size(8)));
  using Bytes = uint8_t __attribute__((vector_size(4)));

  static F Fma(F a, F b, F c) { return a * b + c; }
  static U LoadU16(const void* from) { return __builtin_convertvector(Load<Shorts>(from), U); }
  static U LoadU8(const void* from) { return __builtin_convertvector(Load<Bytes>(from), U); }
  static void StoreLowBytes(U lanes, void* to) { Store(__builtin_convertvector(lanes, Bytes), to); }

  // F16ToFloat in each lane.
  static F LoadF16(const void* from) {
    const U halves = LoadU16(from);
    const auto magnitude = reinterpret_cast<I>(halves & 0x7fff);
    constexpr int32_t kShift = (127 - 15) << 23;
    const I normal = (magnitude << 13) + kShift + ((magnitude >= 0x7c00) & kShift);
    const auto subnormal = reinterpret_cast<I>(__builtin_convertvector(magnitude, F) * 0x1p-24f);
    return reinterpret_cast<F>(reinterpret_cast<U>(magnitude < 0x0400 ? subnormal : normal) |
                               (halves & 0x8000) << 16);
  }

  [[gnu::noinline]] static U Lookup(const uint8_t* table, U indices) {
    uint8_t bytes[sizeof(U)];
    Store(indices, bytes);
    for (uint8_t& byte : bytes) byte = table[byte];
    return Load<U>(bytes);
  }

  template <int kEntries>
  static void LookUpShorts(const uint16_t* table, const void* indices, size_t bytes, void* out) {
    LookUpEachShort(table, indices, bytes, out);
  }

  static U Dot(U sums, U weights, U x) {
    const auto pairs = reinterpret_cast<Pairs>(weights);
    const SignedPairs even = reinterpret_cast<SignedPairs>(reinterpret_cast<Pairs>(x) << 8) >> 8;
    const SignedPairs odd = reinterpret_cast<SignedPairs>(x) >> 8;
    return reinterpret_cast<U>(reinterpret_cast<Pairs>(sums) +
                               (pairs & 0xff) * reinterpret_cast<Pairs>(even) +
                               (pairs >> 8) * reinterpret_cast<Pairs>(odd));
  }
  static I Total(U sums) {
    return (reinterpret_cast<I>(sums << 16) >> 16) + (reinterpret_cast<I>(sums) >> 16);
  }
};

}  // namespace

constinit const KernelTable kPortableKernels = MakeKernelTable<Portable>("portable");

}  // namespace plimsoll::cpu
