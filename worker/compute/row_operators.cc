#include "worker/compute/row_operators.h"

#include <cmath>

#include "kernels/row_operations.h"
#include "worker/compute/projections.h"

namespace plimsoll {
namespace {

Turning TurningOf(const ShardContext& context) {
  const RopeSpec& rope = context.model.ropes.front();
  return {rope.pairs, rope.dims(), context.arena.At<float>(context.layout.rope_frequencies.front()),
          rope.RatesFor(context.limits.context).magnitude};
}

// Where the rank's heads, which have the `own` values, go among the output projection's `columns`.
// In a block that is shared with another rank, that one's heads count as zero.
HeadsView PlaceAmongColumns(float* buffer, Range columns, Range own, int dim,
                            const BlockCall& call) {
  if (columns != own) {
    call.context.backend.Zero(buffer, sizeof(float) * call.batch.num_tokens * columns.size());
  }
  return {buffer + (own.begin - columns.begin), columns.size(), dim};
}

}  // namespace

void RunLatentAttention(const LatentAttentionSpec& op, const BlockCall& call) {
  using enum LatentAttentionSpec::Buffer;
  const ShardContext& context = call.context;
  const Arena& arena = context.arena;
  const BlockSlice& slice = call.layout.slice;
  const int tokens = call.batch.num_tokens, heads = slice.items.size();
  const int query_dim = op.plain_dim + op.rope_dim, width = op.row_width();

  if (op.low_query) {
    ProjectIn({{*op.low_query, call.Buffer(kLowQueries)}, {op.latent, call.Buffer(kLatents)}},
              call);
    BlockCall second = call;
    second.x = call.Buffer(kLowQueries);
    second.norm = {arena.FloatsOf(op.low_query_norm), LatentAttentionSpec::kInnerEpsilon};
    ProjectIn({{op.query, call.Buffer(kQueries)}}, second);
  } else {
    ProjectIn({{op.query, call.Buffer(kQueries)}, {op.latent, call.Buffer(kLatents)}}, call);
  }

  const auto queries = [&](int first) {
    return HeadsView{call.Buffer(kQueries) + first, heads * query_dim, query_dim};
  };
  const auto absorbed = [&](int first) {
    return HeadsView{call.Buffer(kAbsorbed) + first, heads * width, width};
  };
  const TensorType kv_type = context.limits.kv_type;
  const RowCache cache = RowCache::Of(arena.At<std::byte>(call.layout.state),
                                      kPageTokens * RowBytes(kv_type, width), kv_type, 1, width);
  context.backend.ProjectHeads({tokens, heads, arena.MatrixOf(op.key), queries(0), absorbed(0)});
  context.backend.FinishHeads(
      {.batch = call.batch,
       .rope = TurningOf(context),
       .count = 3,
       .parts = {{.x = queries(op.plain_dim),
                  .heads = heads,
                  .dim = op.rope_dim,
                  .turns = true,
                  .out = absorbed(op.rank)},
                 {.x = {call.Buffer(kLatents), width},
                  .dim = op.rank,
                  .norm = {arena.FloatsOf(op.latent_norm), LatentAttentionSpec::kInnerEpsilon},
                  .cache = cache},
                 {.x = {call.Buffer(kLatents) + op.rank, width},
                  .dim = op.rope_dim,
                  .turns = true,
                  .cache = cache,
                  .first_column = op.rank}}});
  context.backend.AttendRows({.batch = call.batch,
                              .queries = absorbed(0),
                              .heads = heads,
                              .group_size = heads,
                              .scale = op.scale,
                              .cache = cache,
                              .key_dim = width,
                              .value_dim = op.rank,
                              .out = absorbed(0)});
  const HeadsView attended =
      PlaceAmongColumns(call.Buffer(kAttended), op.OutputColumnsOf(slice),
                        LatentAttentionSpec::Times(slice.items, op.value_dim), op.value_dim, call);
  context.backend.ProjectHeads({tokens, heads, arena.MatrixOf(op.value), absorbed(0), attended});
  ProjectOut(op.output, call.Buffer(kAttended), call);
}

void RunSparseAttention(const SparseAttentionSpec& op, const BlockCall& call) {
  using enum SparseAttentionSpec::Buffer;
  const ShardContext& context = call.context;
  const Arena& arena = context.arena;
  const BlockSlice& slice = call.layout.slice;
  const AttentionSpec& attention = op.attention;
  ProjectIn({{attention.query, call.Buffer(kQueries)},
             {*attention.key, call.Buffer(kKeys)},
             {*attention.value, call.Buffer(kValues)},
             {*attention.gate, call.Buffer(kGates)},
             {op.index_query, call.Buffer(kIndexQueries)},
             {op.index_key, call.Buffer(kIndexKeys)}},
            call);

  const int heads = slice.items.size(), kv_heads = attention.KvHeadsOf(slice).size(),
            dim = attention.head_dim;
  const TensorType kv_type = context.limits.kv_type;
  const int64_t page_bytes = kPageTokens * op.state(slice, kv_type).bytes;
  const RowCache cache =
      RowCache::Of(arena.At<std::byte>(call.layout.state), page_bytes, kv_type, kv_heads, 2 * dim);
  const RowCache tokens =
      RowCache::Of(cache.StripOf(0, kv_heads), page_bytes, TensorType::kF16, 1, op.index_dim);
  const RowCache groups =
      RowCache::Of(tokens.StripOf(0, 1), page_bytes, TensorType::kF16, 1, op.index_dim);
  const HeadsView queries{call.Buffer(kQueries), heads * dim, dim};
  const HeadsView index_queries{call.Buffer(kIndexQueries), op.index_heads * op.index_dim,
                                op.index_dim};
  const auto norm = [&](const Tensor& gain) {
    return RmsNorm{arena.FloatsOf(gain), call.norm.epsilon};
  };
  const Turning rope = TurningOf(context);
  context.backend.FinishHeads(
      {.batch = call.batch,
       .rope = rope,
       .count = 5,
       .parts = {
           {queries, heads, dim, norm(*attention.query_norm), true, queries},
           {index_queries, op.index_heads, op.index_dim, norm(op.index_query_norm), true,
            index_queries},
           {{call.Buffer(kKeys), kv_heads * dim, dim},
            kv_heads,
            dim,
            norm(*attention.key_norm),
            true,
            {},
            cache},
           {.x = {call.Buffer(kValues), kv_heads * dim, dim},
            .heads = kv_heads,
            .dim = dim,
            .cache = cache,
            .first_column = dim},
           {.x = {call.Buffer(kIndexKeys), op.index_dim}, .dim = op.index_dim, .cache = tokens}}});
  const KeyChoice choice{op.group, op.budget, arena.At<int32_t>(context.layout.buffers[kChosen])};
  context.backend.ChooseKeys({call.batch, index_queries, op.index_heads, tokens, groups,
                              norm(op.index_key_norm), rope, choice});

  const HeadsView attended =
      PlaceAmongColumns(call.Buffer(kAttended), attention.OutputColumnsOf(slice),
                        attention.ValuesOf(slice.items), dim, call);
  const int group_size = attention.heads / attention.kv_heads;
  context.backend.AttendRows(
      {.batch = call.batch,
       .queries = queries,
       .heads = heads,
       .group_size = group_size,
       .group_offset = slice.items.begin % group_size,
       .scale = attention.query_scale.value_or(1 / std::sqrt(static_cast<float>(dim))),
       .cache = cache,
       .key_dim = dim,
       .first_value = dim,
       .value_dim = dim,
       .choice = choice,
       .out = attended});
  context.backend.Gate({.num_tokens = call.batch.num_tokens,
                        .width = heads * dim,
                        .x = attended.data,
                        .x_stride = attended.token_stride,
                        .gate = call.Buffer(kGates),
                        .gate_stride = heads * dim,
                        .function = GateFunction::kSigmoid,
                        .out = attended.data,
                        .out_stride = attended.token_stride});
  ProjectOut(attention.output, call.Buffer(kAttended), call);
}

}  // namespace plimsoll
