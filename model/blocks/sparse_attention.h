#ifndef PLIMSOLL_MODEL_BLOCKS_SPARSE_ATTENTION_H_
#define PLIMSOLL_MODEL_BLOCKS_SPARSE_ATTENTION_H_

#include <algorithm>

#include "model/blocks/attention.h"
#include "model/blocks/description.h"
#include "model/operator_options.h"

namespace plimsoll {

// Gated attention in which a token reads only the `budget` groups of positions that a small index
// scores highest; see ChooseKeysArgs (kernels/row_operations.h). Ranks share the heads as in
// ordinary attention, and each has all of the index.
struct SparseAttentionSpec {
  enum Buffer { kQueries, kKeys, kValues, kAttended, kGates, kIndexQueries, kIndexKeys, kChosen };

  AttentionSpec attention;  // With its own keys and values, head norms and a gate.
  int index_heads = 0;
  int index_dim = 0;
  int group = 0;
  int budget = 0;
  Projection index_query;                   // [index_heads * index_dim, hidden]
  Projection index_key;                     // [index_dim, hidden]
  Tensor index_query_norm, index_key_norm;  // [index_dim]

  BlockCut cut() const { return attention.cut(); }

  void ListWeights(const BlockSlice& slice, WeightList& weights) const {
    attention.ListWeights(slice, weights);
    weights.AddRepeated(index_query);
    weights.AddRepeated(index_key);
    weights.AddFloats(index_query_norm);
    weights.AddFloats(index_key_norm);
  }

  // A page has the keys and values, then its tokens' index keys, and then its groups'.
  StateNeed state(const BlockSlice& slice, TensorType kv_type) const {
    return {StateKind::kPaged,
            attention.TokenBytes(slice, kv_type) + index_bytes() + index_bytes() / group};
  }

  ScratchNeed scratch(const BlockSlice& slice) const {
    ScratchNeed need = attention.scratch(slice);
    need.buffers[kIndexQueries] = index_heads * index_dim;
    need.buffers[kIndexKeys] = index_dim;
    need.buffers[kChosen] = budget;
    need.matrix_rows = std::max(need.matrix_rows, index_heads * index_dim);
    need.row_width = 2 * attention.head_dim;
    return need;
  }

  StateWork work(const BlockSlice& slice, const StepSize& step, TensorType kv_type) const {
    StepSize seen = step;
    seen.context = std::min<double>(step.context, budget * group);
    const StateWork attending = attention.work(slice, seen, kv_type);
    const double groups = step.context / group;
    const double bytes = static_cast<double>(index_bytes()) * groups * step.sequences;
    return {attending.bytes + bytes,
            attending.operations + 2.0 * index_heads * index_dim * groups * step.tokens, bytes};
  }

  // Of one index key, which is F16 whatever the cache's type.
  int64_t index_bytes() const { return RowBytes(TensorType::kF16, index_dim); }
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_BLOCKS_SPARSE_ATTENTION_H_
