#include "worker/compute/operators.h"

#include <cmath>
#include <optional>

namespace plimsoll {
namespace {

void ProjectOut(const Projection& projection, const float* x, const BlockCall& call) {
  call.context.backend.Project({.x = x,
                                .num_tokens = call.batch.num_tokens,
                                .weight = call.context.arena.MatrixOf(projection),
                                .accumulate = call.accumulate,
                                .out = call.out});
}

// What AddKernelUse was given, for the overloads below.
struct UseOfBlock {
  const BlockSlice& slice;
  const ModelSpec& model;
  const Limits& limits;
  KernelUse& use;
};

// Attention

void RunKind(const AttentionSpec& op, const BlockCall& call) {
  using enum AttentionSpec::Buffer;
  const ShardContext& context = call.context;
  const Arena& arena = context.arena;
  const BlockSlice& slice = call.layout.slice;
  const RopeSpec& rope = context.model.ropes[op.rope];
  const KvCache cache{.pages = arena.At<std::byte>(call.layout.state),
                      .type = context.limits.kv_type,
                      .kv_heads = op.KvHeadsOf(slice).size(),
                      .head_dim = op.head_dim};
  context.backend.Qkv(
      {.batch = call.batch,
       .x = call.x,
       .norm = call.norm,
       .query = arena.MatrixOf(op.query),
       .key = arena.MatrixOf(op.key),
       .value = arena.MatrixOf(op.value),
       .query_gain = arena.FloatsOf(op.query_norm),
       .key_gain = arena.FloatsOf(op.key_norm),
       .rope_pairs = rope.pairs,
       .rope_dims = rope.dims(),
       .rope_frequencies = arena.At<float>(context.layout.rope_frequencies[op.rope]),
       .rope_magnitude = rope.RatesFor(context.limits.context).magnitude,
       .cache = cache,
       .queries = call.Buffer(kQueries),
       .keys = call.Buffer(kKeys),
       .values = call.Buffer(kValues)});

  // Where a block of the output projection is shared with another rank, its heads count as zero.
  float* attended = call.Buffer(kAttended);
  const Range columns = op.OutputColumnsOf(slice);
  const Range own = op.ValuesOf(slice.items);
  if (columns != own) {
    context.backend.Zero(attended, sizeof(float) * call.batch.num_tokens * columns.size());
  }
  const int group_size = op.heads / op.kv_heads;
  context.backend.Attend(
      {.batch = call.batch,
       .queries = call.Buffer(kQueries),
       .heads = slice.items.size(),
       .group_size = group_size,
       .group_offset = slice.items.begin % group_size,
       .scale = op.query_scale.value_or(1 / std::sqrt(static_cast<float>(op.head_dim))),
       .window = op.window,
       .cache = cache,
       .out = attended + (own.begin - columns.begin),
       .out_stride = columns.size()});
  ProjectOut(op.output, attended, call);
}

void AddUseOfKind(const AttentionSpec& op, const UseOfBlock& block) {
  std::optional<TensorType> value_weights = op.value.weight.type;
  if (value_weights == op.query.weight.type) value_weights.reset();
  block.use.attention.insert({.weights = op.query.weight.type,
                              .kv_type = block.limits.kv_type,
                              .head_dim = op.head_dim,
                              .rope_pairs = block.model.ropes[op.rope].pairs,
                              .has_head_norms = op.query_norm.has_value(),
                              .has_window = op.window > 0,
                              .has_column_orders = op.query.weight.reordered,
                              .value_weights = value_weights});
}

// Dense feed-forward

void RunKind(const FeedForwardSpec& op, const BlockCall& call) {
  const Arena& arena = call.context.arena;
  float* gated = call.Buffer(FeedForwardSpec::kGated);
  call.context.backend.GateUp({.x = call.x,
                               .num_tokens = call.batch.num_tokens,
                               .norm = call.norm,
                               .gate = arena.MatrixOf(op.gate),
                               .up = arena.MatrixOf(op.up),
                               .activation = op.activation,
                               .out = gated});
  ProjectOut(op.down, gated, call);
}

void AddUseOfKind(const FeedForwardSpec& op, const UseOfBlock& block) {
  block.use.feed_forward.insert({op.gate.weight.type, op.activation, op.gate.weight.reordered});
}

// Experts

// Every rank routes alike, because it starts from the same bits.
void RunKind(const ExpertsSpec& op, const BlockCall& call) {
  const Arena& arena = call.context.arena;
  call.context.backend.Experts({.x = call.x,
                                .num_tokens = call.batch.num_tokens,
                                .norm = call.norm,
                                .router = arena.FloatsOf(op.router),
                                .experts = op.count,
                                .active = op.active,
                                .renormalises = op.renormalises,
                                .gate = arena.StackOf(op.gate),
                                .up = arena.StackOf(op.up),
                                .down = arena.StackOf(op.down),
                                .accumulate = call.accumulate,
                                .out = call.out,
                                .held = op.ExpertsOf(call.layout.slice)});
}

void AddUseOfKind(const ExpertsSpec& op, const UseOfBlock& block) {
  for (const Projection* stack : {&op.gate, &op.up, &op.down}) {
    block.use.experts.insert({stack->weight.type, op.IsDealt(block.slice)});
  }
}

}  // namespace

void RunOperator(const Operator& op, const BlockCall& call) {
  std::visit([&](const auto& kind) { RunKind(kind, call); }, op);
}

void AddKernelUse(const BlockSpec& block, const BlockSlice& slice, const ModelSpec& model,
                  const Limits& limits, KernelUse& use) {
  use.has_post_norms |= block.post_norm || block.is_parallel;
  if (slice.items.size() == 0) return;
  std::visit([&](const auto& kind) { AddUseOfKind(kind, {slice, model, limits, use}); }, block.op);
}

}  // namespace plimsoll
