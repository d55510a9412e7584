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

}  // namespace plimsoll
