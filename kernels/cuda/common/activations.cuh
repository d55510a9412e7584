// The arithmetic around a matrix product, which every tier does alike.
#ifndef PLIMSOLL_KERNELS_CUDA_COMMON_ACTIVATIONS_CUH_
#define PLIMSOLL_KERNELS_CUDA_COMMON_ACTIVATIONS_CUH_

#include "kernels/cuda/common/kernel.cuh"
#include "kernels/cuda/common/kv_cache.cuh"
#include "kernels/cuda/launchers.h"

namespace plimsoll::cuda {

PLIMSOLL_DEVICE int InputRow(const Input& input, int token) {
  return input.rows != nullptr ? input.rows[token] : token;
}

PLIMSOLL_DEVICE void ReadInput(const Input& input, int row, int column, float (&values)[8]) {
  ReadFloats(input.x + int64_t{row} * input.columns + column, values);
}

// Ones, for an input without a norm.
PLIMSOLL_DEVICE void ReadGain(const Input& input, int column, float (&gain)[8]) {
#pragma unroll
  for (int i = 0; i < 8; ++i) gain[i] = 1;
  if (input.norm.gain != nullptr) ReadFloats(input.norm.gain + column, gain);
}

// Returns the sum of the values' squares as they were. The rest of the norm is one factor for the
// whole token, so it is applied after the product.
PLIMSOLL_DEVICE float ApplyGain(const float (&gain)[8], float (&values)[8]) {
  float squares = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    squares += values[i] * values[i];
    values[i] *= gain[i];
  }
  return squares;
}

PLIMSOLL_DEVICE float NormFactor(const Input& input, float squares) {
  if (input.norm.gain == nullptr) return 1;
  return rsqrtf(squares / static_cast<float>(input.columns) + input.norm.epsilon);
}

// The same for a whole row, which the block reads. `slots` is as in BlockReduce.
template <int kWarps>
PLIMSOLL_DEVICE float NormFactorOfRow(const Input& input, int row, float (&slots)[kWarps]) {
  if (input.norm.gain == nullptr) return 1;
  float squares = 0;
  for (int column = 8 * Thread(); column < input.columns; column += 8 * kWarps * kWarpLanes) {
    float values[8];
    ReadInput(input, row, column, values);
#pragma unroll
    for (int i = 0; i < 8; ++i) squares += values[i] * values[i];
  }
  return NormFactor(input, BlockReduce(squares, Plus{}, slots));
}

// One value of a row, times its gain.
PLIMSOLL_DEVICE float GainedValue(const Input& input, int row, int column) {
  const float value = input.x[int64_t{row} * input.columns + column];
  return input.norm.gain != nullptr ? value * input.norm.gain[column] : value;
}

PLIMSOLL_DEVICE float LargestMagnitude(const float (&values)[8]) {
  float largest = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) largest = fmaxf(largest, fabsf(values[i]));
  return largest;
}

// A power of two brings a token's largest value to between 512 and 1024, so that F16 neither
// overflows nor loses the small ones. The factor after the product undoes that, and ends the norm.
struct TokenScaling {
  float before, after;
};

// The block reads the whole row. `slots` is as in BlockReduce.
template <int kWarps>
PLIMSOLL_DEVICE TokenScaling ScalingOfRow(const Input& input, int row, float (&slots)[kWarps]) {
  float squares = 0, largest = 0;
  for (int column = 8 * Thread(); column < input.columns; column += 8 * kWarps * kWarpLanes) {
    float values[8], gain[8];
    ReadInput(input, row, column, values);
    ReadGain(input, column, gain);
    squares += ApplyGain(gain, values);
    largest = fmaxf(largest, LargestMagnitude(values));
    // Rounding to int8 would hide a NaN. This sum carries it, or an infinity, to the last factor.
#pragma unroll
    for (const float value : values) squares = fmaf(value, 0, squares);
  }
  squares = BlockReduce(squares, Plus{}, slots);
  largest = BlockReduce(largest, Larger{}, slots);
  const int exponent = min(max((BitCast<int>(largest) >> 23) - 127 - 9, -100), 100);
  const float after = BitCast<float>((127 + exponent) << 23) * NormFactor(input, squares);
  return {BitCast<float>((127 - exponent) << 23), squares == squares ? after : squares};
}

// Eight values from `column` on, in `order` unless that is null, times their gains and `factor`.
PLIMSOLL_DEVICE void ReadScaled(const Input& input, int row, const int32_t* order, int column,
                                float factor, float (&values)[8]) {
  if (order == nullptr) {
    float gain[8];
    ReadInput(input, row, column, values);
    ReadGain(input, column, gain);
    ApplyGain(gain, values);
  } else {
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = GainedValue(input, row, order[column + i]);
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) values[i] *= factor;
}

// Both activations are the gate times a sigmoid, as (1 + tanh(z)) / 2 is the sigmoid of 2z.
PLIMSOLL_DEVICE float Gated(Activation activation, float gate, float up) {
  constexpr float kTwiceRootOf2OverPi = 1.59576912f;
  const float z = activation == Activation::kSilu
                      ? gate
                      : kTwiceRootOf2OverPi * gate * (1 + 0.044715f * gate * gate);
  return gate / (1 + expf(-z)) * up;
}

PLIMSOLL_DEVICE float Gated(Activation activation, Clamping clamping, float gate, float up) {
  if (clamping.limit == 0) return Gated(activation, gate, up);
  gate = fminf(gate, clamping.limit);
  up = fminf(fmaxf(up, -clamping.limit), clamping.limit);
  return gate / (1 + expf(-clamping.slope * gate)) * (up + 1);
}

PLIMSOLL_DEVICE void WriteOutput(const Output& out, int token, int row, float value) {
  float& place = out.data[int64_t{token} * out.stride + row];
  place = out.accumulate ? place + value : value;
}

// The matrices of QkvArgs, in order.
enum QkvPart { kQueryPart, kKeyPart, kValuePart };

PLIMSOLL_DEVICE KvSide SideOf(int part) { return part == kKeyPart ? kKeys : kValues; }

// The two dimensions of a head that make its pair number `pair`. Those that RoPE turns together are
// a pair, and the rest pair with their neighbours.
PLIMSOLL_DEVICE int2 DimsOfPair(const QkvArgs& args, int pair) {
  const int turning = args.rope_dims / 2;
  if (args.rope_pairs == RopePairs::kHalves && pair < turning) return {pair, pair + turning};
  return {2 * pair, 2 * pair + 1};
}

// The inverse, from a pair's first dimension.
PLIMSOLL_DEVICE int PairOfDim(const QkvArgs& args, int dim) {
  return args.rope_pairs == RopePairs::kHalves && dim < args.rope_dims ? dim : dim / 2;
}

PLIMSOLL_DEVICE float2 ApplyRope(const QkvArgs& args, int part, int pair, int position,
                                 float2 values) {
  if (part == kValuePart || pair >= args.rope_dims / 2) return values;
  float sine, cosine;
  sincosf(static_cast<float>(position) * args.rope_frequencies[pair], &sine, &cosine);
  sine *= args.rope_magnitude;
  cosine *= args.rope_magnitude;
  return {values.x * cosine - values.y * sine, values.x * sine + values.y * cosine};
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_COMMON_ACTIVATIONS_CUH_
