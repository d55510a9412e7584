// Attention over cached rows. A span of them is widened once, and serves as keys and as values. In
// the scores a vector runs across heads, since the rows lie token by token.

#ifndef PLIMSOLL_KERNELS_CPU_SIMD_ROW_ATTENTION_H_
#define PLIMSOLL_KERNELS_CPU_SIMD_ROW_ATTENTION_H_

#include <cfloat>

#include "kernels/cpu/simd/attention.h"
#include "kernels/row_operations.h"

namespace plimsoll::cpu {

template <typename V>
void WidenRow(TensorType type, const std::byte* row, int count, float* out) {
  VisitKvBlock(type, [&](auto tag) {
    using Block = typename decltype(tag)::Block;
    const auto* blocks = reinterpret_cast<const Block*>(row);
    if constexpr (Block::kQuantized) {
      constexpr int kBytes = KeyBlocks<Block>::kBytes;
      for (int first = 0; first < count; first += Block::kValues, ++blocks) {
        const auto* bytes = reinterpret_cast<const uint8_t*>(blocks) + sizeof(blocks->scale);
        const typename V::F scale = Splat<V>(V::LoadF16(blocks)[0]);
        PLIMSOLL_UNROLL
        for (int i = 0; i < kBytes; i += V::kLanes) {
          WidenBytes<V, Block>(bytes + i, scale, reinterpret_cast<BlockF32*>(out + first + i),
                               kBytes);
        }
      }
    } else {
      int i = 0;
      for (; i + V::kLanes <= count; i += V::kLanes) Store(LoadFloats<V>(blocks + i), out + i);
      if (i == count) return;
      uint16_t rest[V::kLanes] = {};
      std::memcpy(rest, blocks + i, (count - i) * sizeof(Block));
      StoreSome<V>(LoadFloats<V>(reinterpret_cast<const Block*>(rest)), out + i, count - i);
    }
  });
}

// The state of one task: about 225 KiB of the thread's stack.
template <typename V>
class alignas(64) RowAttention {
 public:
  RowAttention(const AttendRowsArgs& args, const RowTask& task)
      : args_(args),
        task_(task),
        heads_(task.heads.end - task.heads.begin),
        lanes_(RoundUp(heads_, V::kLanes)) {
    for (int head = 0; head < lanes_; ++head) {
      const float* query =
          args.queries.At(task.token, task.heads.begin + Smaller(head, heads_ - 1));
      float* column = queries_ + head / V::kLanes * kMaxRowWidth * V::kLanes + head % V::kLanes;
      for (int i = 0; i < args.key_dim; ++i) column[i * V::kLanes] = query[i];
      largest_[head] = -FLT_MAX;
      totals_[head] = 0;
    }
    std::memset(sums_, 0, sizeof(sums_[0]) * heads_);
  }

  void Run(float* part) {
    for (int first = task_.keys.begin; first < task_.keys.end; first += kSpan) {
      const int count = Smaller(kSpan, task_.keys.end - first);
      Widen(first, count);
      for (int head = 0; head < lanes_; head += V::kLanes) Weigh(head, count);
      Lookahead none;
      for (int dim = 0; dim < args_.value_dim; dim += kPanelRows) {
        const auto* values = reinterpret_cast<const BlockF32*>(rows_[0] + args_.first_value + dim);
        MultiplyFloats<V>(FloatProduct<BlockF32>{Adjoining(values, kStride), count, weights_[0],
                                                 kSpan, sums_[0] + dim, kMaxHeadDim},
                          heads_, none);
      }
    }
    for (int head = 0; head < heads_; ++head, part += args_.value_dim + 2) {
      part[0] = largest_[head];
      part[1] = totals_[head];
      std::memcpy(part + 2, sums_[head], sizeof(float) * args_.value_dim);
    }
  }

 private:
  using F = typename V::F;
  static constexpr int kSpan = 32;
  static constexpr int kKeysAtOnce = 8;
  static constexpr int kStride =
      kMaxRowWidth + kPanelRows + 16;  // Values are read in whole panels.

  void Widen(int first, int count) {
    const Batch& batch = args_.batch;
    const RowCache& cache = args_.cache;
    const KeyList keys(args_.choice, task_.token, batch.positions[task_.token]);
    const int32_t* table =
        batch.page_table + ptrdiff_t{batch.slots[task_.token]} * batch.pages_per_slot;
    const int head = (task_.heads.begin + args_.group_offset) / args_.group_size;
    for (int key = 0; key < RoundUp(count, kKeysAtOnce); ++key) {
      const int position = keys[first + Smaller(key, count - 1)];
      const std::byte* strip = cache.StripOf(table[position / kPageTokens], head);
      WidenRow<V>(cache.type, strip + position % kPageTokens * cache.row_bytes, cache.width,
                  rows_[key]);
      std::memset(rows_[key] + cache.width, 0, sizeof(float) * kPanelRows);
    }
  }

  // Makes the weights of one vector of heads, and rescales what they have summed so far to match.
  void Weigh(int head, int count) {
    F scores[kSpan];
    const float* queries = queries_ + head * kMaxRowWidth;
    for (int key = 0; key < count; key += kKeysAtOnce) {
      F sums[kKeysAtOnce] = {};
      for (int i = 0, dims = args_.key_dim; i < dims; ++i) {
        const F query = Load<F>(queries + i * V::kLanes);
        PLIMSOLL_UNROLL
        for (int k = 0; k < kKeysAtOnce; ++k)
          sums[k] = V::Fma(query, Splat<V>(rows_[key + k][i]), sums[k]);
      }
      PLIMSOLL_UNROLL
      for (int k = 0; k < kKeysAtOnce; ++k) scores[key + k] = sums[k] * args_.scale;
    }
    const F before = Load<F>(largest_ + head);
    F top = before;
    for (int key = 0; key < count; ++key) top = Max(scores[key], top);
    const F decay = Exp<V>(before - top);
    F total = Load<F>(totals_ + head) * decay;
    const int lanes = Smaller(V::kLanes, heads_ - head);
    for (int key = 0; key < count; ++key) {
      const F weight = Exp<V>(scores[key] - top);
      total += weight;
      for (int lane = 0; lane < lanes; ++lane) weights_[head + lane][key] = weight[lane];
    }
    Store(top, largest_ + head);
    Store(total, totals_ + head);
    for (int lane = 0; lane < lanes; ++lane) {
      float* sums = sums_[head + lane];
      for (int i = 0; i < args_.value_dim && top[lane] > before[lane]; i += V::kLanes) {
        Store(Load<F>(sums + i) * decay[lane], sums + i);
      }
    }
  }

  float queries_[kRowTileHeads * kMaxRowWidth];  // [vectors of heads, kMaxRowWidth, lanes]
  float rows_[kSpan][kStride];
  float sums_[kRowTileHeads][kMaxHeadDim];
  float weights_[kRowTileHeads][kSpan];
  float largest_[kRowTileHeads];
  float totals_[kRowTileHeads];
  const AttendRowsArgs& args_;
  const RowTask& task_;
  const int heads_;
  const int lanes_;
};

template <typename V>
void AttendRows(const AttendRowsArgs& args, const RowTask& task, float* part) {
  RowAttention<V>(args, task).Run(part);
}

}  // namespace plimsoll::cpu

#endif  // PLIMSOLL_KERNELS_CPU_SIMD_ROW_ATTENTION_H_
