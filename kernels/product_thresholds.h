// Where a GPU changes from one way of multiplying by quantised weights to the next. A back end
// starts with what suits its architecture, and a worker replaces that with what it has timed.
//
// They only order the tiers. One that is turned off, or cannot take the matrices, is passed over,
// so any values give right answers.
#ifndef PLIMSOLL_KERNELS_PRODUCT_THRESHOLDS_H_
#define PLIMSOLL_KERNELS_PRODUCT_THRESHOLDS_H_

#include <limits>

namespace plimsoll {

inline constexpr int kAnyTokens = std::numeric_limits<int>::max();

// A product takes the first tier whose threshold its tokens do not exceed, and otherwise cuBLAS.
struct ProductThresholds {
  // Matrix-vector products. Above 4 tokens they pass over the weights several times, which suits
  // only a card without tensor cores.
  int most_matvec_tokens = 4;
  int most_int8_tokens = kAnyTokens;  // Tensor cores, with inputs rounded to 8 bits.
  int most_f16_tokens = 128;          // Tensor cores, with weights unpacked in registers.

  bool operator==(const ProductThresholds&) const = default;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_PRODUCT_THRESHOLDS_H_
