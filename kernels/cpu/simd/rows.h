// Kernels that pass once or twice over a row of floats.
#ifndef PLIMSOLL_KERNELS_CPU_SIMD_ROWS_H_
#define PLIMSOLL_KERNELS_CPU_SIMD_ROWS_H_

#include <cmath>

#include "kernels/cpu/footprint.h"
#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/vector.h"

namespace plimsoll::cpu {

// The sums of 16 signed bytes that V::Dot keeps apart when it is not wide: bytes 0 and 1 of each
// quad, and bytes 2 and 3.
struct PairSums {
  int low, high;
};

PLIMSOLL_INLINE PairSums SumPairs(const int8_t* quants) {
  using Shorts = int16_t __attribute__((vector_size(16)));
  using UnsignedShorts = uint16_t __attribute__((vector_size(16)));
  Shorts sums = (reinterpret_cast<Shorts>(Load<UnsignedShorts>(quants) << 8) >> 8) +
                (Load<Shorts>(quants) >> 8);
  sums += SwapLanes<4>(sums, std::make_index_sequence<8>());
  sums += SwapLanes<2>(sums, std::make_index_sequence<8>());
  return {sums[0], sums[1]};
}

// A lane of V::Dot's sums that holds `factor` times these.
template <typename V>
PLIMSOLL_INLINE uint32_t DotLane(PairSums sums, int factor) {
  if constexpr (V::kWideDot) return (sums.low + sums.high) * factor;
  return static_cast<uint16_t>(sums.low * factor) | static_cast<uint32_t>(sums.high * factor) << 16;
}

template <typename V>
PLIMSOLL_INLINE void Quantize(const float* values, QuantizedSlice& out) {
  using F = typename V::F;
  using I = typename V::I;
  // Compared as integers, a NaN is the largest magnitude, so it reaches the scale.
  I magnitudes{};
  PLIMSOLL_UNROLL
  for (int i = 0; i < kSliceColumns; i += V::kLanes) {
    magnitudes = Max(magnitudes, Load<I>(values + i) & 0x7fffffff);
  }
  const auto largest = __builtin_bit_cast(float, MaxOfLanes<V>(magnitudes));
  const float inverse = largest > 1e-30f ? 127 / largest : 0;
  PLIMSOLL_UNROLL
  for (int i = 0; i < kSliceColumns; i += V::kLanes) {
    const F rounded = Load<F>(values + i) * inverse + kRoundingBias;
    V::StoreLowBytes(reinterpret_cast<typename V::U>(rounded), out.quants + i);
  }
  out.scale = largest * (1.0f / 127);
}

template <typename V>
PLIMSOLL_INLINE void AddSums(QuantizedSlice& slice) {
  const PairSums first = SumPairs(slice.quants);
  const PairSums second = SumPairs(slice.quants + kSliceColumns / 2);
  const PairSums whole = {first.low + second.low, first.high + second.high};
  slice.sum = slice.scale * static_cast<float>(whole.low + whole.high);
  slice.second_half_sum = slice.scale * static_cast<float>(second.low + second.high);
  slice.start_5_bits = DotLane<V>(whole, -16);
  slice.start_6_bits[0] = DotLane<V>(first, -32);
  slice.start_6_bits[1] = DotLane<V>(second, -32);
  slice.start_7_bits[0] = -64 * (first.low + first.high);
  slice.start_7_bits[1] = -64 * (second.low + second.high);
}

template <typename V>
float DotFloats(const float* a, const float* b, int count) {
  // Four sums, so that each addition need not wait for the last.
  typename V::F sums[4] = {};
  int first = 0;
  for (; first + 4 * V::kLanes <= count; first += 4 * V::kLanes) {
    // A router's rows lie end to end in `a`, and come from memory.
    LookAt(a + first, 2048, sizeof(sums)).template Fetch<V::kLanes / 4>();
    PLIMSOLL_UNROLL
    for (int v = 0; v < 4; ++v) {
      const int i = first + v * V::kLanes;
      sums[v] = V::Fma(Load<typename V::F>(a + i), Load<typename V::F>(b + i), sums[v]);
    }
  }
  for (int v = 0, i = first; i < count; ++v, i += V::kLanes) {
    sums[v] = V::Fma(LoadSome<V>(a + i, count - i, 0), LoadSome<V>(b + i, count - i, 0), sums[v]);
  }
  return SumOfLanes<V>(sums[0] + sums[1] + sums[2] + sums[3]);
}

template <typename V>
float NormFactor(const float* x, int count, float epsilon) {
  return 1 / sqrtf(DotFloats<V>(x, x, count) / static_cast<float>(count) + epsilon);
}

template <typename V>
void Prepare(const float* x, const RmsNorm& norm, const int32_t* order, const Activations& out,
             int token) {
  using F = typename V::F;
  const float factor = norm.gain != nullptr ? NormFactor<V>(x, out.columns, norm.epsilon) : 1;
  alignas(64) float buffer[kChunkColumns];
  for (int first = 0; first < out.columns; first += kChunkColumns) {
    const ptrdiff_t chunk = ptrdiff_t{first / kChunkColumns} * out.num_tokens + token;
    const int count = Smaller(kChunkColumns, out.columns - first);
    float* floats = out.floats != nullptr ? out.floats + chunk * kChunkColumns : buffer;
    for (int i = 0; i < count && order != nullptr; ++i) {
      const int column = order[first + i];
      floats[i] = norm.gain != nullptr ? x[column] * factor * norm.gain[column] : x[column];
    }
    for (int i = 0; i < count && order == nullptr; i += V::kLanes) {
      F values = LoadSome<V>(x + first + i, count - i, 0);
      if (norm.gain != nullptr) {
        values = values * factor * LoadSome<V>(norm.gain + first + i, count - i, 0);
      }
      Store(values, floats + i);
    }
    if (out.slices == nullptr) continue;
    // Two loops, so that the bytes have left the store buffer before they are read back.
    QuantizedSlice* slices = out.slices + chunk * kChunkSlices;
    const int num_slices = count / kSliceColumns;
    for (int i = 0; i < num_slices; ++i) Quantize<V>(floats + i * kSliceColumns, slices[i]);
    for (int i = 0; i < num_slices; ++i) AddSums<V>(slices[i]);
  }
}

// x * sigmoid(y)
template <typename V>
PLIMSOLL_INLINE typename V::F TimesSigmoid(typename V::F x, typename V::F y) {
  const typename V::F decay = Exp<V>(y < 0 ? y : -y);
  return (y < 0 ? x * decay : x) / (decay + 1);
}

// Both are x * sigmoid(y). For GELU, y = 2 * sqrt(2 / pi) * (x + 0.044715 * x^3).
template <typename V>
PLIMSOLL_INLINE typename V::F Activated(Activation activation, typename V::F x) {
  return TimesSigmoid<V>(
      x, activation == Activation::kSilu ? x : x * (x * x * 0.0713548163f + 1.59576912f));
}

template <typename V>
void Activate(Activation activation, float* gate, const float* up, int count) {
  using F = typename V::F;
  for (int i = 0; i < count; i += V::kLanes) {
    Store(Activated<V>(activation, Load<F>(gate + i)) * Load<F>(up + i), gate + i);
  }
}

template <typename V>
void ActivateClamped(Clamping clamping, float* gate, const float* up, int count) {
  using F = typename V::F;
  const F limit = Splat<V>(clamping.limit);
  const auto at_most_limit = [&](F x) { return x > limit ? limit : x; };
  for (int i = 0; i < count; i += V::kLanes) {
    const F g = at_most_limit(Load<F>(gate + i));
    const F u = -at_most_limit(-at_most_limit(Load<F>(up + i)));
    Store(TimesSigmoid<V>(g, g * clamping.slope) * (u + 1), gate + i);
  }
}

template <typename V>
void GateToken(const GateArgs& args, int token) {
  using F = typename V::F;
  const float* x = args.x + ptrdiff_t{token} * args.x_stride;
  const float* gates = args.gate + ptrdiff_t{token} * args.gate_stride;
  float* out = args.out + ptrdiff_t{token} * args.out_stride;
  F factor{};
  for (int i = 0; i < args.width; i += V::kLanes) {
    if (i == 0 || !args.is_one_gate) {
      factor = args.is_one_gate ? Splat<V>(gates[0]) : LoadSome<V>(gates + i, args.width - i, 0);
      if (args.function == GateFunction::kSigmoid) factor = TimesSigmoid<V>(Splat<V>(1), factor);
      if (args.function == GateFunction::kSilu) factor = Activated<V>(Activation::kSilu, factor);
      if (args.function == GateFunction::kGeluTanh)
        factor = Activated<V>(Activation::kGeluTanh, factor);
    }
    StoreSome<V>(LoadSome<V>(x + i, args.width - i, 0) * factor * args.scale, out + i,
                 args.width - i);
  }
}

template <typename V>
void SoftCap(float cap, float* values, int count) {
  using F = typename V::F;
  for (int i = 0; i < count; i += V::kLanes) {
    const F x = Load<F>(values + i);
    const F decay = Exp<V>((x < 0 ? x : -x) * (2 / cap));
    const F size = (1 - decay) / (1 + decay) * cap;
    // An infinite logit must stay wrong, so that the sampler reports it.
    Store((x < 0 ? -size : size) + x * 0.0f, values + i);
  }
}

template <typename V>
Peak FindPeak(const float* values, int count) {
  using F = typename V::F;
  F largest = Splat<V>(values[0]);
  typename V::I magnitudes{};
  for (int i = 0; i < count; i += V::kLanes) {
    const F lanes = LoadSome<V>(values + i, count - i, values[0]);
    largest = Max(largest, lanes);
    magnitudes = Max(magnitudes, reinterpret_cast<typename V::I>(lanes) & 0x7fffffff);
  }
  constexpr int32_t kInfinityBits = 0x7f800000;
  return {MaxOfLanes<V>(largest), MaxOfLanes<V>(magnitudes) < kInfinityBits};
}

template <typename V>
double SumExp(const float* values, int count, float largest, float factor) {
  // A float sum is kept short, or it would stop noticing the many small terms.
  constexpr int kRun = 256;
  double total = 0;
  for (int first = 0; first < count; first += kRun) {
    typename V::F sums{};
    for (int i = first; i < Smaller(count, first + kRun); i += V::kLanes) {
      sums += Exp<V>((LoadSome<V>(values + i, count - i, -INFINITY) - largest) * factor);
    }
    total += SumOfLanes<V>(sums);
  }
  return total;
}

}  // namespace plimsoll::cpu

#endif  // PLIMSOLL_KERNELS_CPU_SIMD_ROWS_H_
