// The gated delta rule. A prompt goes through it in chunks of tokens, each of which passes over a
// slab of the state that stays in the first-level cache. Within a chunk the tokens are applied one
// by one, with the arithmetic of a lone token, so that a sequence's state has the same bits however
// its tokens were batched.
#ifndef PLIMSOLL_KERNELS_CPU_SIMD_DELTA_NET_H_
#define PLIMSOLL_KERNELS_CPU_SIMD_DELTA_NET_H_

#include <cmath>
#include <type_traits>

#include "kernels/cpu/simd/rows.h"
#include "kernels/cpu/simd/vector.h"
#include "kernels/operations.h"

namespace plimsoll::cpu {

// The state of one task: about 50 KiB of the thread's stack.
template <typename V>
class alignas(64) DeltaRule {
 public:
  DeltaRule(const DeltaNetArgs& args, const Run& run) : args_(args), run_(run) {
    const int32_t* entries = args.batch.page_table + 2 * ptrdiff_t{run.slot};
    source_ = run.first_position == 0 ? nullptr : args.states + entries[0] * args.EntryFloats();
    target_ = args.states + entries[1] * args.EntryFloats();
  }

  void Advance(int key_head) {
    const int group = args_.value_heads / args_.key_heads;
    const auto value_head = [&](int i) {
      return args_.is_tiled ? i * args_.key_heads + key_head : key_head * group + i;
    };
    for (first_ = 0; first_ < run_.num_tokens; first_ += kChunkTokens) {
      count_ = Smaller(kChunkTokens, run_.num_tokens - first_);
      Convolve(DeltaNetArgs::kQuery, key_head, queries_);
      Convolve(DeltaNetArgs::kKey, key_head, keys_);
      for (int t = 0; t < count_; ++t) {
        ScaleTo(1 / sqrtf(static_cast<float>(args_.key_dim)), queries_[t]);
        ScaleTo(1, keys_[t]);
      }
      for (int i = 0; i < group; ++i) AdvanceValueHead(value_head(i));
    }
    KeepHistory(DeltaNetArgs::kQuery, key_head);
    KeepHistory(DeltaNetArgs::kKey, key_head);
    for (int i = 0; i < group; ++i) KeepHistory(DeltaNetArgs::kValue, value_head(i));
  }

 private:
  using F = typename V::F;
  using Four = float __attribute__((vector_size(16)));
  static constexpr int kChunkTokens = 32;
  // A slab's sums take three registers for each vector of its width.
  static constexpr int kSlabVectors = V::kRegisters / 8;
  using Chunk = float[kChunkTokens][kMaxDeltaHeadDim];

  // One head of the run's token `t`, which may lie before the run.
  const float* InputAt(int part, int head, int t) const {
    static constexpr float kZeros[kMaxDeltaHeadDim] = {};
    const ptrdiff_t width = args_.Width(part), offset = head * args_.Dim(part);
    if (t >= 0) return args_.inputs[part] + (run_.first_token + t) * width + offset;
    if (source_ == nullptr) return kZeros;
    return source_ + args_.HistoryOffset(part) + (args_.taps - 1 + t) * width + offset;
  }

  void Convolve(int part, int head, Chunk& out) const {
    const int dim = args_.Dim(part), taps = args_.taps;
    const float* filters = args_.filters[part] + head * dim * taps;
    alignas(64) float by_tap[kMaxConvolutionTaps][kMaxDeltaHeadDim];
    for (int tap = 0; tap < taps; ++tap) {
      for (int i = 0; i < dim; ++i) by_tap[tap][i] = filters[i * taps + tap];
    }
    for (int t = 0; t < count_; ++t) {
      const float* inputs[kMaxConvolutionTaps];
      for (int tap = 0; tap < taps; ++tap)
        inputs[tap] = InputAt(part, head, first_ + t + tap + 1 - taps);
      for (int i = 0; i < dim; i += V::kLanes) {
        F sum{};
        for (int tap = 0; tap < taps; ++tap) {
          sum = V::Fma(LoadSome<V>(by_tap[tap] + i, dim - i, 0),
                       LoadSome<V>(inputs[tap] + i, dim - i, 0), sum);
        }
        Store(TimesSigmoid<V>(sum, sum), out[t] + i);
      }
    }
  }

  // Oldest first, since the target may be the source.
  void KeepHistory(int part, int head) const {
    float* history = target_ + args_.HistoryOffset(part) + head * args_.Dim(part);
    for (int i = 0; i < args_.taps - 1; ++i) {
      std::memcpy(history + i * args_.Width(part),
                  InputAt(part, head, run_.num_tokens + i + 1 - args_.taps),
                  sizeof(float) * args_.Dim(part));
    }
  }

  void ScaleTo(float length, float* head) const {
    const float factor = length / sqrtf(DotFloats<V>(head, head, args_.key_dim) + 1e-6f);
    for (int i = 0; i < args_.key_dim; i += V::kLanes) Store(Load<F>(head + i) * factor, head + i);
  }

  void AdvanceValueHead(int head) {
    const int dim = args_.value_dim;
    Convolve(DeltaNetArgs::kValue, head, values_);
    for (int t = 0; t < count_; ++t) {
      const ptrdiff_t index = ptrdiff_t{run_.first_token + first_ + t} * args_.value_heads + head;
      const float x = args_.decays[index] + args_.decay_biases[head];
      decays_[t] = expf(args_.decay_rates[head] * (x > 20 ? x : log1pf(expf(x))));
      strengths_[t] = 1 / (1 + expf(-args_.strengths[index]));
    }
    const int offset = head * args_.key_dim * dim;
    float* to = target_ + offset;
    if (first_ == 0 && source_ == nullptr) std::memset(to, 0, sizeof(float) * args_.key_dim * dim);
    const float* from = first_ == 0 && source_ != nullptr ? source_ + offset : to;
    int column = 0;
    for (; column + kSlabVectors * V::kLanes <= dim; column += kSlabVectors * V::kLanes) {
      AdvanceSlab<F, kSlabVectors>(from, to, column);
    }
    for (; column < dim; column += 8) AdvanceSlab<Four, 2>(from, to, column);

    for (int t = 0; t < count_; ++t) {
      const ptrdiff_t first =
          ptrdiff_t{run_.first_token + first_ + t} * args_.value_heads * dim + head * dim;
      const float factor = NormFactor<V>(values_[t], dim, args_.norm.epsilon);
      for (int i = 0; i < dim; i += V::kLanes) {
        const F gate = LoadSome<V>(args_.gates + first + i, dim - i, 0);
        const F normed =
            Load<F>(values_[t] + i) * factor * LoadSome<V>(args_.norm.gain + i, dim - i, 0);
        StoreSome<V>(normed * TimesSigmoid<V>(args_.has_sigmoid_gate ? Splat<V>(1) : gate, gate),
                     args_.out + first + i, dim - i);
      }
    }
  }

  template <typename Vector>
  PLIMSOLL_INLINE static Vector Fma(float a, Vector b, Vector c) {
    if constexpr (std::is_same_v<Vector, F>) {
      return V::Fma(Splat<V>(a), b, c);
    } else {
      return a * b + c;
    }
  }

  // A slab is [key_dim, kVectors] vectors: some columns of S. Its results replace those columns of
  // the values. One pass for each token updates it, reads it for the query, and reads it for the
  // next token's key.
  template <typename Vector, int kVectors>
  void AdvanceSlab(const float* from, float* to, int column) {
    constexpr int kLanes = sizeof(Vector) / sizeof(float);
    const int rows = args_.key_dim;
    from += column * rows;
    to += column * rows;
    Vector recalled[kVectors] = {};
    for (int i = 0; i < rows; ++i) {
      PLIMSOLL_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        recalled[v] =
            Fma(keys_[0][i], Load<Vector>(from + (i * kVectors + v) * kLanes), recalled[v]);
      }
    }
    for (int t = 0; t < count_; ++t, from = to) {
      const float decay = decays_[t];
      const float* next_key = keys_[Smaller(t + 1, count_ - 1)];
      Vector deltas[kVectors], results[kVectors] = {};
      PLIMSOLL_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        deltas[v] =
            (Load<Vector>(values_[t] + column + v * kLanes) - recalled[v] * decay) * strengths_[t];
        recalled[v] = Vector{};
      }
      for (int i = 0; i < rows; ++i) {
        const float key = keys_[t][i], query = queries_[t][i], next = next_key[i];
        PLIMSOLL_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const int at = (i * kVectors + v) * kLanes;
          const Vector state = Fma(key, deltas[v], Load<Vector>(from + at) * decay);
          Store(state, to + at);
          results[v] = Fma(query, state, results[v]);
          recalled[v] = Fma(next, state, recalled[v]);
        }
      }
      PLIMSOLL_UNROLL
      for (int v = 0; v < kVectors; ++v) Store(results[v], values_[t] + column + v * kLanes);
    }
  }

  Chunk queries_, keys_, values_;
  float decays_[kChunkTokens], strengths_[kChunkTokens];
  const DeltaNetArgs& args_;
  const Run run_;
  const float* source_;  // Null at the start of a sequence.
  float* target_;
  int first_ = 0;  // The chunk, within the run.
  int count_ = 0;
};

template <typename V>
void DeltaNet(const DeltaNetArgs& args, const Run& run, int key_head) {
  DeltaRule<V>(args, run).Advance(key_head);
}

}  // namespace plimsoll::cpu

#endif  // PLIMSOLL_KERNELS_CPU_SIMD_DELTA_NET_H_
