// Attention with online softmax. A span of two pages is read once for all the rows of a task, as
// float panels of keys and then of values. Spans and segments start at fixed positions, so a row's
// arithmetic does not depend on which rows share its task, nor on how the sequence is shared out.
#ifndef PLIMSOLL_KERNELS_CPU_SIMD_ATTENTION_H_
#define PLIMSOLL_KERNELS_CPU_SIMD_ATTENTION_H_

#include <cfloat>
#include <cmath>
#include <type_traits>

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/kv_page.h"
#include "kernels/cpu/simd/float_product.h"
#include "kernels/cpu/simd/vector.h"

namespace plimsoll::cpu {

inline constexpr int kSpanTokens = kPanelRows;
static_assert(kHalfRows == kPageTokens && kSegmentTokens % kSpanTokens == 0);

// Widens kLanes bytes of quantised blocks. In Q4_0 each also holds the value 16 places later, which
// goes `high_distance` floats further on.
template <typename V, typename Block>
PLIMSOLL_INLINE void WidenBytes(const uint8_t* from, typename V::F scale, BlockF32* to,
                                int high_distance) {
  const typename V::U bytes = V::LoadU8(from);
  if constexpr (Block::kType == TensorType::kQ4_0) {
    Store(ToFloat<V>((bytes & 15) - Block::kZero) * scale, to);
    Store(ToFloat<V>((bytes >> 4) - Block::kZero) * scale, to + high_distance);
  } else {
    static_assert(Block::kType == TensorType::kQ8_0);
    Store(ToFloat<V>((bytes ^ 0x80) - Block::kZero) * scale, to);
  }
}

// Fills kPageTokens columns of `out`, which is [Block::kValues, kSpanTokens].
template <typename V, typename Block>
void WidenKeys(const KeyBlocks<Block>& keys, BlockF32* out) {
  for (int lane = 0; lane < kPageTokens; lane += V::kLanes) {
    const typename V::F scale = V::LoadF16(keys.scales + lane);
    PLIMSOLL_UNROLL
    for (int i = 0; i < keys.kBytes; ++i) {
      WidenBytes<V, Block>(&keys.bytes[i][lane], scale, out + i * kSpanTokens + lane,
                           keys.kBytes * kSpanTokens);
    }
  }
}

// Fills `out`, which is [kPageTokens, kPanelRows], from dimension `first` on.
template <typename V, typename Block>
void WidenValues(HeadPage<Block> page, int first, BlockF32* out) {
  for (int token = 0; token < kPageTokens; ++token, out += kPanelRows) {
    const Block* block = page.values + token * page.blocks + first / Block::kValues;
    if constexpr (Block::kQuantized) {
      static_assert(Block::kValues == kPanelRows);
      constexpr int kBytes = KeyBlocks<Block>::kBytes;
      const auto* bytes = reinterpret_cast<const uint8_t*>(block) + sizeof(block->scale);
      const typename V::F scale = Splat<V>(V::LoadF16(block)[0]);
      PLIMSOLL_UNROLL
      for (int i = 0; i < kBytes; i += V::kLanes) {
        WidenBytes<V, Block>(bytes + i, scale, out + i, kBytes);
      }
    } else {
      PLIMSOLL_UNROLL
      for (int i = 0; i < kPanelRows; i += V::kLanes) Store(LoadFloats<V>(block + i), out + i);
    }
  }
}

PLIMSOLL_INLINE float* SumsOf(PartialAttention& partial) {
  return reinterpret_cast<float*>(&partial + 1);
}

// Adds a later segment to `merged`. One that its row sees nothing of changes no bit.
template <typename V>
void MergeSegment(const PartialAttention& next, const float* next_sums, int dim,
                  PartialAttention& merged) {
  using F = typename V::F;
  const float largest = next.largest > merged.largest ? next.largest : merged.largest;
  const F kept = Exp<V>(Splat<V>(merged.largest - largest));
  const F added = Exp<V>(Splat<V>(next.largest - largest));
  merged = {largest, merged.total * kept[0] + next.total * added[0]};
  float* sums = SumsOf(merged);
  for (int i = 0; i < dim; i += V::kLanes) {
    Store(V::Fma(Load<F>(next_sums + i), added, Load<F>(sums + i) * kept), sums + i);
  }
}

template <typename V>
void WriteAttention(const AttendArgs& args, ptrdiff_t token, int head, PartialAttention& merged) {
  const int dim = args.cache.head_dim;
  const float sink = args.sinks != nullptr ? expf(args.sinks[head] - merged.largest) : 0;
  const float factor = 1 / (merged.total + sink);
  float* out = args.out + token * args.out_stride + head * dim;
  for (int i = 0; i < dim; i += V::kLanes) {
    StoreSome<V>(Load<typename V::F>(SumsOf(merged) + i) * factor, out + i, dim - i);
  }
}

template <typename V>
void MergeAttention(const AttendArgs& args, const AttentionMerge& merge) {
  const int dim = args.cache.head_dim;
  const auto partial = [&](int i) -> PartialAttention& {
    return *reinterpret_cast<PartialAttention*>(merge.partials + i * PartialAttentionBytes(dim));
  };
  for (int i = 1; i < merge.count; ++i) {
    MergeSegment<V>(partial(i), SumsOf(partial(i)), dim, partial(0));
  }
  if (merge.is_last) WriteAttention<V>(args, merge.token, merge.head, partial(0));
}

// The state of one task: about 400 KiB of the thread's stack.
template <typename V>
class alignas(64) Attention {
 public:
  Attention(const AttendArgs& args, const AttentionTask& task)
      : args_(args), task_(task), dim_(args.cache.head_dim), stride_(RoundUp(dim_, kPanelRows)) {
    for (int row = 0; row < task.num_rows; ++row) {
      const float* query = args.queries + (TokenOf(row) * args.heads + HeadOf(row)) * dim_;
      std::memcpy(queries_ + row * stride_, query, dim_ * sizeof(float));
      positions_[row] = task.run.first_position + (task.first_row + row) / task.num_heads;
    }
  }

  template <typename Block>
  void Run() {
    const bool is_whole = task_.partials == nullptr;
    const int first = is_whole ? FirstSeenBy(0) / kSegmentTokens : task_.segment;
    const int last = is_whole ? positions_[task_.num_rows - 1] / kSegmentTokens : first;
    for (int segment = first; segment <= last; ++segment) {
      ReadSegment<Block>(segment);
      for (int row = 0; row < task_.num_rows; ++row) KeepSegment(row, segment == first);
    }
    for (int row = 0; is_whole && row < task_.num_rows; ++row) {
      WriteAttention<V>(args_, TokenOf(row), HeadOf(row), PartialOf(row));
    }
  }

 private:
  using F = typename V::F;

  template <typename Block>
  void ReadSegment(int segment) {
    for (int row = 0; row < task_.num_rows; ++row) {
      largest_[row] = -FLT_MAX;  // Finite, since a row may see nothing of its first span.
      totals_[row] = F{};
    }
    std::memset(sums_, 0, sizeof(float) * task_.num_rows * stride_);
    const int length = positions_[task_.num_rows - 1] + 1;
    const int last_page = (length - 1) / kPageTokens;
    const int first_page = FirstSeenBy(0) / kPageTokens;
    const int32_t* table =
        args_.batch.page_table + ptrdiff_t{task_.run.slot} * args_.batch.pages_per_slot;
    // A page outside these may not exist. The nearest stands in, and its scores there are masked.
    const auto page_at = [&](int index) {
      if (index < first_page) index = first_page;
      return HeadPage<Block>(args_.cache, table[Smaller(index, last_page)], task_.kv_head);
    };
    const size_t page_bytes = sizeof(Block) * 2 * kPageTokens * (dim_ / Block::kValues);
    const auto look_at = [&](int index) {
      using Widened = std::conditional_t<Block::kQuantized, BlockF32, Block>;
      return Paced<V, Widened>(LookAt(page_at(index).values, 0, page_bytes), dim_, task_.num_rows);
    };
    const int end = Smaller(length, (segment + 1) * kSegmentTokens);
    for (int first = segment * kSegmentTokens; first < end; first += kSpanTokens) {
      if (first + kSpanTokens <= first_page * kPageTokens) continue;
      const int page = first / kPageTokens;
      const HeadPage<Block> span[] = {page_at(page), page_at(page + 1)};
      ahead_ = look_at(page + 2);
      Score(span);
      for (int row = 0; row < task_.num_rows; ++row) Weigh(row, first);
      ahead_ = look_at(page + 3);
      AddValues(span, page < first_page ? kPageTokens : 0, Smaller(kSpanTokens, length - first));
    }
  }

  PartialAttention& PartialOf(int row) {
    return *reinterpret_cast<PartialAttention*>(
        task_.partials != nullptr
            ? task_.partials + (TokenOf(row) * args_.heads + HeadOf(row)) * task_.row_bytes
            : merged_ + row * PartialAttentionBytes(dim_));
  }

  void KeepSegment(int row, bool is_first) {
    const PartialAttention segment = {largest_[row], SumOfLanes<V>(totals_[row])};
    const float* sums = sums_ + row * stride_;
    if (!is_first) return MergeSegment<V>(segment, sums, dim_, PartialOf(row));
    PartialOf(row) = segment;
    std::memcpy(SumsOf(PartialOf(row)), sums, sizeof(float) * stride_);
  }

  ptrdiff_t TokenOf(int row) const {
    return task_.run.first_token + (task_.first_row + row) / task_.num_heads;
  }
  int HeadOf(int row) const { return task_.first_head + (task_.first_row + row) % task_.num_heads; }

  int FirstSeenBy(int row) const {
    return args_.window == 0 || positions_[row] < args_.window ? 0
                                                               : positions_[row] + 1 - args_.window;
  }

  template <typename Block>
  void Multiply(const FloatProduct<Block>& product) {
    MultiplyFloats<V>(product, task_.num_rows, ahead_);
  }

  template <typename Block>
  void Score(const HeadPage<Block> (&span)[2]) {
    std::memset(weights_, 0, sizeof(weights_[0]) * task_.num_rows);
    if constexpr (Block::kQuantized) {
      for (int index = 0; index < span[0].blocks; ++index) {
        WidenKeys<V>(span[0].keys[index], panel_);
        WidenKeys<V>(span[1].keys[index], panel_ + kPageTokens);
        Multiply<BlockF32>({Adjoining(panel_), Block::kValues, queries_ + index * Block::kValues,
                            stride_, weights_[0], kSpanTokens});
      }
    } else {
      const FloatPanel<Block> keys = {{span[0].keys->positions, span[1].keys->positions},
                                      kPageTokens};
      Multiply<Block>({keys, dim_, queries_, stride_, weights_[0], kSpanTokens});
    }
  }

  // Only positions `begin` to `count` are read: a stale NaN would survive a weight of zero. What
  // lies past the head's last dimension is garbage, and so are the sums that it goes into.
  template <typename Block>
  void AddValues(const HeadPage<Block> (&span)[2], int begin, int count) {
    // With few rows, widening values in registers costs less than a trip through the cache.
    constexpr int kFewRows = 12;
    for (int dim = 0; dim < dim_; dim += kPanelRows) {
      if constexpr (!Block::kQuantized) {
        if (task_.num_rows <= kFewRows) {
          for (int first = begin; first < count; first += kPageTokens) {
            Multiply<Block>({Adjoining(span[first / kPageTokens].values + dim, dim_),
                             Smaller(kPageTokens, count - first), weights_[0] + first, kSpanTokens,
                             sums_ + dim, stride_});
          }
          continue;
        }
      }
      WidenValues<V>(span[0], dim, panel_);
      WidenValues<V>(span[1], dim, panel_ + kPageTokens * kPanelRows);
      Multiply<BlockF32>({Adjoining(panel_ + begin * kPanelRows), count - begin,
                          weights_[0] + begin, kSpanTokens, sums_ + dim, stride_});
    }
  }

  void Rescale(int row, F factor) {
    float* sums = sums_ + row * stride_;
    for (int i = 0; i < dim_; i += V::kLanes) Store(Load<F>(sums + i) * factor, sums + i);
  }

  // Turns a row's scores for the span that starts at `first` into weights.
  void Weigh(int row, int first) {
    float* weights = weights_[row];
    const int seen = positions_[row] + 1 - first;
    const int unseen = FirstSeenBy(row) - first;
    constexpr int kVectors = kSpanTokens / V::kLanes;
    F scores[kVectors];
    F top = Splat<V>(largest_[row]);
    PLIMSOLL_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const auto lanes = Load<typename V::I>(kLaneNumbers) + v * V::kLanes;
      scores[v] = (lanes >= unseen) & (lanes < seen)
                      ? Load<F>(weights + v * V::kLanes) * args_.scale
                      : Splat<V>(-INFINITY);
      top = Max(scores[v], top);
    }
    const float largest = MaxOfLanes<V>(top);
    if (largest > largest_[row]) {
      const F decay = Exp<V>(Splat<V>(largest_[row] - largest));
      Rescale(row, decay);
      totals_[row] *= decay;
      largest_[row] = largest;
    }
    PLIMSOLL_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const F weight = Exp<V>(scores[v] - largest);
      totals_[row] += weight;
      Store(weight, weights + v * V::kLanes);
    }
  }

  static constexpr int32_t kLaneNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

  std::byte merged_[kMaxAttentionRows * PartialAttentionBytes(kMaxHeadDim)];  // Of a whole task.
  BlockF32 panel_[kPanelRows * kSpanTokens];
  float queries_[kMaxAttentionRows * kMaxHeadDim];  // [rows, stride_]
  float sums_[kMaxAttentionRows * kMaxHeadDim];     // [rows, stride_]: values, weighted
  float weights_[kMaxAttentionRows][kSpanTokens];
  F totals_[kMaxAttentionRows];  // Of the weights so far, which are exp(score - largest_).
  float largest_[kMaxAttentionRows];
  int positions_[kMaxAttentionRows];
  Lookahead ahead_;
  const AttendArgs& args_;
  const AttentionTask task_;
  const int dim_;
  const int stride_;
};

template <typename V>
void Attend(const AttendArgs& args, const AttentionTask& task) {
  Attention<V> attention(args, task);
  VisitKvBlock(args.cache.type,
               [&](auto tag) { attention.template Run<typename decltype(tag)::Block>(); });
}

}  // namespace plimsoll::cpu

#endif  // PLIMSOLL_KERNELS_CPU_SIMD_ATTENTION_H_
