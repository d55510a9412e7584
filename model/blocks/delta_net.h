#ifndef PLIMSOLL_MODEL_BLOCKS_DELTA_NET_H_
#define PLIMSOLL_MODEL_BLOCKS_DELTA_NET_H_

#include <algorithm>
#include <numeric>

#include "model/blocks/description.h"
#include "model/blocks/feed_forward.h"

namespace plimsoll {

// Gated DeltaNet: linear attention, which keeps one matrix for each value head in place of a KV
// cache. DeltaNetArgs (kernels/operations.h) has the mathematics. A rank holds a run of key heads
// with all their value heads.
struct DeltaNetSpec {
  enum Buffer { kQueries, kKeys, kValues, kResults, kGates, kStrengths, kDecays };

  int key_heads = 0;
  int value_heads = 0;  // A multiple of key_heads.
  int key_dim = 0;
  int value_dim = 0;
  int taps = 0;
  // Value head j has key head j % key_heads, as in most GGUFs, and not j / group(). Undoing that
  // would cut through the output projection's blocks, so ranks keep the order.
  bool is_tiled = false;
  bool has_sigmoid_gate = false;  // Otherwise SiLU.

  Projection query, key;                          // [key_heads * key_dim, hidden]
  Projection value, gate;                         // [value_heads * value_dim, hidden]
  Tensor strength, decay;                         // [value_heads, hidden]
  Tensor query_filter, key_filter, value_filter;  // [rows of that projection, taps]
  Tensor decay_rates, decay_biases;               // [value_heads]
  Tensor result_norm;                             // [value_dim]
  Projection output;                              // [hidden, value_heads * value_dim]

  // Each run of the output projection's columns must be whole blocks.
  BlockCut cut() const {
    const int block = ColumnStepOf(output);
    const int columns = is_tiled ? value_dim : group() * value_dim;  // Of one key head in one run.
    const int step = block / std::gcd(block, columns);
    const bool is_whole = output.weight.reordered || (is_tiled && key_heads % step != 0);
    return {.item = "recurrent head",
            .count = key_heads,
            .step = is_whole ? key_heads : std::min(step, key_heads)};
  }

  void ListWeights(const BlockSlice& slice, WeightList& weights) const {
    const StridedRange keys{{slice.items.begin * key_dim, slice.items.end * key_dim}};
    const StridedRange values = OfValueHeads(slice, value_dim);
    const StridedRange heads = OfValueHeads(slice, 1);
    weights.AddRows(query, keys);
    weights.AddRows(key, keys);
    weights.AddRows(value, values);
    weights.AddRows(gate, values);
    weights.AddSensitiveRows(strength, heads);
    weights.AddSensitiveRows(decay, heads);
    weights.AddFloats(query_filter, keys, {{0, taps}});
    weights.AddFloats(key_filter, keys, {{0, taps}});
    weights.AddFloats(value_filter, values, {{0, taps}});
    weights.AddFloats(decay_rates, {{0, 1}}, heads);
    weights.AddFloats(decay_biases, {{0, 1}}, heads);
    weights.AddFloats(result_norm);
    weights.AddColumns(output, values, slice.leads);
  }

  // In 32 bits whatever the KV cache's type, since every token adds to it.
  StateNeed state(const BlockSlice& slice, TensorType /*kv_type*/) const {
    const int64_t values = group() * value_dim;
    const int64_t floats = values * key_dim + (taps - 1) * (2 * key_dim + values);
    return {StateKind::kRecurrent, RowBytes(TensorType::kF32, floats) * slice.items.size()};
  }

  ScratchNeed scratch(const BlockSlice& slice) const {
    const int heads = group() * slice.items.size();
    const int keys = slice.items.size() * key_dim;
    const int values = heads * value_dim;
    return {.buffers = {keys, keys, values, values, values, heads, heads},
            .matrix_rows = std::max(keys, values),
            .matrix_columns = values};
  }

  StateWork work(const BlockSlice& slice, const StepSize& step, TensorType kv_type) const {
    return {2.0 * static_cast<double>(state(slice, kv_type).bytes) * step.sequences,
            6.0 * group() * slice.items.size() * key_dim * value_dim * step.tokens};
  }

  int group() const { return value_heads / key_heads; }
  // The slice's part of something that has `each` values for every value head.
  StridedRange OfValueHeads(const BlockSlice& slice, int each) const {
    const Range items = slice.items;
    if (is_tiled && items.size() < key_heads) {
      return {{items.begin * each, items.end * each}, group(), key_heads * each};
    }
    return {{items.begin * group() * each, items.end * group() * each}};
  }
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_BLOCKS_DELTA_NET_H_
