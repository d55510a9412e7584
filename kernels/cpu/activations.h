// The input of a matrix product, as the kernels read it from the workspace.
#ifndef PLIMSOLL_KERNELS_CPU_ACTIVATIONS_H_
#define PLIMSOLL_KERNELS_CPU_ACTIVATIONS_H_

#include <cstdint>

#include "base/arithmetic.h"

namespace plimsoll::cpu {

// Activations share a scale in slices of 32 columns, whatever the weights' type. Tensor-parallel
// cuts fall on such slices, so they do not change how an input is rounded.
inline constexpr int kSliceColumns = 32;
// The most columns that a kernel finishes for every token before it goes on.
inline constexpr int kChunkColumns = 256;
inline constexpr int kChunkSlices = kChunkColumns / kSliceColumns;

struct QuantizedSlice {
  int8_t quants[kSliceColumns];  // -127 to 127
  float scale;
  float sum;  // Of scale * quants; weights' offsets multiply it.
  float second_half_sum;
  // Where dot products start, so that they come out as if the weights' quants were centred on zero:
  // -16 times the sum of all quants for 5-bit weights, -32 times each half's for 6-bit ones.
  uint32_t start_5_bits;
  uint32_t start_6_bits[2];
  uint32_t start_7_bits[2];  // -64 times each half's, always as one 32-bit sum.
};

// Either form is null when no matrix of the operation needs it.
struct Activations {
  float* floats = nullptr;           // [chunks, num_tokens, kChunkColumns]
  QuantizedSlice* slices = nullptr;  // [chunks, num_tokens, kChunkSlices]
  int num_tokens = 0;
  int columns = 0;
};

constexpr int64_t ActivationFloats(int tokens, int columns) {
  return tokens * RoundUp(int64_t{columns}, kChunkColumns);
}

// Of both forms.
constexpr int64_t ActivationBytes(int tokens, int columns) {
  return ActivationFloats(tokens, columns) / kSliceColumns *
         int64_t{kSliceColumns * sizeof(float) + sizeof(QuantizedSlice)};
}

}  // namespace plimsoll::cpu

#endif  // PLIMSOLL_KERNELS_CPU_ACTIVATIONS_H_
