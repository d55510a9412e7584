#ifndef PLIMSOLL_MODEL_BLOCKS_LATENT_ATTENTION_H_
#define PLIMSOLL_MODEL_BLOCKS_LATENT_ATTENTION_H_

#include <algorithm>
#include <numeric>
#include <optional>

#include "model/blocks/description.h"

namespace plimsoll {

// DeepSeek's multi-head latent attention. A token leaves one row in the cache: a normalised latent
// of `rank` values, from which every head's key and value could be made, and a positional key that
// all heads share. They are never made. A head's query is taken into the latents' space instead,
// and what it finds there is taken back. A rank holds a run of heads, and all of the cache.
struct LatentAttentionSpec {
  enum Buffer { kQueries, kLatents, kLowQueries, kAttended, kAbsorbed };
  static constexpr float kInnerEpsilon = 1e-6f;  // Whatever the model's other norms have.

  int heads = 0;
  int rank = 0;       // All four are multiples of 8.
  int plain_dim = 0;  // Of a head's query and key, which then have `rope_dim` values that turn.
  int rope_dim = 0;
  int value_dim = 0;
  float scale = 1;

  // If the queries are made in two steps: [any, hidden], and the norm between the two.
  std::optional<Projection> low_query;
  std::optional<Tensor> low_query_norm;
  Projection query;    // [heads * (plain_dim + rope_dim), hidden or low_query's rows]
  Projection latent;   // [rank + rope_dim, hidden]
  Tensor latent_norm;  // [rank]
  Projection key;      // [heads * rank, plain_dim]: each head's key projection, transposed
  Projection value;    // [heads * value_dim, rank]
  Projection output;   // [hidden, heads * value_dim]

  BlockCut cut() const {
    return {.axis = CutAxis::kHeads, .item = "head", .count = heads, .kv_heads = 1};
  }

  void ListWeights(const BlockSlice& slice, WeightList& weights) const {
    if (low_query) weights.AddRepeated(*low_query);
    weights.AddFloats(low_query_norm);
    weights.AddRows(query, {Times(slice.items, plain_dim + rope_dim)});
    weights.AddRepeated(latent);
    weights.AddFloats(latent_norm);
    weights.AddRows(key, {Times(slice.items, rank)});
    weights.AddRows(value, {Times(slice.items, value_dim)});
    weights.AddColumns(output, {OutputColumnsOf(slice)}, slice.leads);
  }

  StateNeed state(const BlockSlice& /*slice*/, TensorType kv_type) const {
    return {StateKind::kPaged, RowBytes(kv_type, row_width())};
  }

  ScratchNeed scratch(const BlockSlice& slice) const {
    const int own = slice.items.size(), queries = own * (plain_dim + rope_dim);
    const int low = low_query ? low_query->weight.rows : 0,
              attended = OutputColumnsOf(slice).size();
    return {.buffers = {queries, row_width(), low, attended, own * row_width()},
            .matrix_rows = std::max({queries, row_width(), low}),
            .matrix_columns = std::max(low, attended),
            .heads = own,
            .head_dim = std::gcd(rank, rope_dim),  // Both are cached in whole blocks.
            .row_width = row_width()};
  }

  StateWork work(const BlockSlice& slice, const StepSize& step, TensorType kv_type) const {
    const double bytes =
        static_cast<double>(state(slice, kv_type).bytes) * step.context * step.sequences;
    return {bytes, 2.0 * slice.items.size() * (row_width() + rank) * step.context * step.tokens,
            bytes};
  }

  int row_width() const { return rank + rope_dim; }
  static Range Times(Range items, int each) { return {items.begin * each, items.end * each}; }

  // As in AttentionSpec.
  Range OutputColumnsOf(const BlockSlice& slice) const {
    if (output.weight.reordered) return {0, output.weight.columns};
    const int block = InfoOf(output.weight.type).block_values;
    const Range values = Times(slice.items, value_dim);
    return {values.begin / block * block, RoundUp(values.end, block)};
  }
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_BLOCKS_LATENT_ATTENTION_H_
