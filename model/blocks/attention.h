#ifndef PLIMSOLL_MODEL_BLOCKS_ATTENTION_H_
#define PLIMSOLL_MODEL_BLOCKS_ATTENTION_H_

#include <algorithm>
#include <optional>

#include "model/blocks/description.h"

namespace plimsoll {

// Causal attention with grouped KV heads. A rank holds a run of query heads, and every KV head that
// they read.
struct AttentionSpec {
  enum Buffer { kQueries, kKeys, kValues, kAttended, kGates };

  int heads = 0;
  int kv_heads = 0;  // Divides `heads`.
  int head_dim = 0;  // A multiple of 8, at most kMaxHeadDim.
  // A token sees itself and window - 1 before it; 0: all. A model's windowed layers share one size.
  int window = 0;
  int rope = 0;                      // Index into ModelSpec::ropes.
  std::optional<float> query_scale;  // Absent: 1 / sqrt(head_dim).

  bool normalises_values = false;  // Each head, with no gain.
  // The earlier layer, of the same shape, whose keys and values it attends to. It then has none.
  std::optional<int> kv_layer;

  Projection query;                 // [heads * head_dim, hidden]
  std::optional<Projection> key;    // [kv_heads * head_dim, hidden]
  std::optional<Projection> value;  // The same. Absent: the key projection makes the values too.
  Projection output;                // [hidden, heads * head_dim]
  std::optional<Tensor> query_norm, key_norm;  // [head_dim]
  std::optional<Projection> gate;  // As the query. Its sigmoid multiplies each head's result.
  std::optional<Tensor> sinks;     // [heads]: scores that only join the softmax's denominator.

  BlockCut cut() const {
    return {.axis = CutAxis::kHeads, .item = "head", .count = heads, .kv_heads = kv_heads};
  }

  void ListWeights(const BlockSlice& slice, WeightList& weights) const {
    const Range kv_rows = ValuesOf(KvHeadsOf(slice));
    weights.AddRows(query, {ValuesOf(slice.items)});
    if (key) weights.AddRows(*key, {kv_rows});
    if (value) weights.AddRows(*value, {kv_rows});
    if (gate) weights.AddRows(*gate, {ValuesOf(slice.items)});
    if (sinks) weights.AddFloats(*sinks, {{0, 1}}, {slice.items});
    weights.AddColumns(output, {OutputColumnsOf(slice)}, slice.leads);
    weights.AddFloats(query_norm);
    weights.AddFloats(key_norm);
  }

  StateNeed state(const BlockSlice& slice, TensorType kv_type) const {
    return {window > 0 ? StateKind::kWindowed : StateKind::kPaged,
            kv_layer ? 0 : TokenBytes(slice, kv_type), window, kv_layer};
  }

  ScratchNeed scratch(const BlockSlice& slice) const {
    ScratchNeed need{.heads = slice.items.size(), .head_dim = head_dim};
    need.matrix_rows = need.buffers[kQueries] = ValuesOf(slice.items).size();
    need.buffers[kKeys] = need.buffers[kValues] = ValuesOf(KvHeadsOf(slice)).size();
    need.matrix_columns = need.buffers[kAttended] = OutputColumnsOf(slice).size();
    if (gate) need.buffers[kGates] = need.buffers[kQueries];
    return need;
  }

  StateWork work(const BlockSlice& slice, const StepSize& step, TensorType kv_type) const {
    const double seen = window > 0 ? std::min<double>(window, step.context) : step.context;
    return {static_cast<double>(TokenBytes(slice, kv_type)) * seen * step.sequences,
            4.0 * slice.items.size() * head_dim * seen * step.tokens};
  }

  Range ValuesOf(Range some_heads) const {
    return {some_heads.begin * head_dim, some_heads.end * head_dim};
  }
  Range KvHeadsOf(const BlockSlice& slice) const { return cut().KvHeadsOf(slice.items); }
  int64_t TokenBytes(const BlockSlice& slice, TensorType kv_type) const {
    return 2 * RowBytes(kv_type, head_dim) * KvHeadsOf(slice).size();
  }
  // The columns of the slice's heads, widened to whole quantisation blocks, or all if they are
  // reordered. The inputs that belong to other ranks' heads are zero.
  Range OutputColumnsOf(const BlockSlice& slice) const {
    if (output.weight.reordered) return {0, output.weight.columns};
    const int block = InfoOf(output.weight.type).block_values;
    const Range values = ValuesOf(slice.items);
    return {values.begin / block * block, RoundUp(values.end, block)};
  }
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_BLOCKS_ATTENTION_H_
