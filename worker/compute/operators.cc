#include "worker/compute/operators.h"
#include "worker/compute/projections.h"
#include "worker/compute/row_operators.h"
#include "worker/compute/stream_operators.h"

#include <cmath>
#include <initializer_list>
#include <numbers>
#include <optional>

namespace plimsoll {
namespace {

GateFunction GateFunctionOf(Activation activation) {
  return activation == Activation::kSilu ? GateFunction::kSilu : GateFunction::kGeluTanh;
}

// What AddKernelUse was given, for the overloads below.
struct UseOfBlock {
  const BlockSlice& slice;
  const ModelSpec& model;
  const Limits& limits;
  KernelUse& use;
};

// Attention

KvCache CacheOf(const AttentionSpec& op, const BlockCall& call) {
  return {.pages = call.context.arena.At<std::byte>(call.layout.state),
          .type = call.context.limits.kv_type,
          .kv_heads = op.KvHeadsOf(call.layout.slice).size(),
          .head_dim = op.head_dim};
}

void RunQkv(const AttentionSpec& op, const BlockCall& call) {
  using enum AttentionSpec::Buffer;
  const ShardContext& context = call.context;
  const Arena& arena = context.arena;
  const RopeSpec& rope = context.model.ropes[op.rope];
  // A block that reads another's cache makes only queries.
  KvCache written = CacheOf(op, call);
  if (!op.key) written.kv_heads = 0;
  const Matrix key = op.key ? arena.MatrixOf(*op.key) : Matrix{};
  // An adapter adds to the products, which the fused operation would not keep.
  const bool is_adapted = op.query.weight.adapter || (op.key && op.key->weight.adapter) ||
                          (op.value && op.value->weight.adapter);
  if (is_adapted && op.key) {
    ProjectIn({{op.query, call.Buffer(kQueries)},
               {*op.key, call.Buffer(kKeys)},
               {op.value ? *op.value : *op.key, call.Buffer(kValues)}},
              call);
  } else if (is_adapted) {
    ProjectIn({{op.query, call.Buffer(kQueries)}}, call);
  }
  context.backend.Qkv(
      {.batch = call.batch,
       .x = call.x,
       .norm = call.norm,
       .query = arena.MatrixOf(op.query),
       .key = key,
       .value = op.value ? arena.MatrixOf(*op.value) : key,
       .query_gain = arena.FloatsOf(op.query_norm),
       .key_gain = arena.FloatsOf(op.key_norm),
       .normalises_values = op.normalises_values,
       .rope_pairs = rope.pairs,
       .rope_dims = rope.dims(),
       .rope_frequencies = arena.At<float>(context.layout.rope_frequencies[op.rope]),
       .rope_magnitude = rope.RatesFor(context.limits.context).magnitude,
       .cache = written,
       .queries = call.Buffer(kQueries),
       .keys = call.Buffer(kKeys),
       .values = call.Buffer(kValues),
       .is_projected = is_adapted});
}

void RunKind(const AttentionSpec& op, const BlockCall& call) {
  using enum AttentionSpec::Buffer;
  const ShardContext& context = call.context;
  const BlockSlice& slice = call.layout.slice;
  RunQkv(op, call);
  if (op.gate) ProjectIn({{*op.gate, call.Buffer(kGates)}}, call);

  // Where a block of the output projection is shared with another rank, its heads count as zero.
  float* attended = call.Buffer(kAttended);
  const Range columns = op.OutputColumnsOf(slice);
  const Range own = op.ValuesOf(slice.items);
  if (columns != own) {
    context.backend.Zero(attended, sizeof(float) * call.batch.num_tokens * columns.size());
  }
  float* results = attended + (own.begin - columns.begin);
  const int group_size = op.heads / op.kv_heads;
  context.backend.Attend(
      {.batch = call.batch,
       .queries = call.Buffer(kQueries),
       .heads = slice.items.size(),
       .group_size = group_size,
       .group_offset = slice.items.begin % group_size,
       .scale = op.query_scale.value_or(1 / std::sqrt(static_cast<float>(op.head_dim))),
       .window = op.window,
       .cache = CacheOf(op, call),
       .out = results,
       .out_stride = columns.size(),
       .sinks = context.arena.FloatsOf(op.sinks)});
  if (op.gate) {
    context.backend.Gate({.num_tokens = call.batch.num_tokens,
                          .width = own.size(),
                          .x = results,
                          .x_stride = columns.size(),
                          .gate = call.Buffer(kGates),
                          .gate_stride = own.size(),
                          .function = GateFunction::kSigmoid,
                          .out = results,
                          .out_stride = columns.size()});
  }
  ProjectOut(op.output, attended, call);
}

void AddUseOfKind(const AttentionSpec& op, const UseOfBlock& block) {
  std::optional<TensorType> value_weights;
  if (op.value && op.value->weight.type != op.query.weight.type)
    value_weights = op.value->weight.type;
  if (op.gate) block.use.normed_products.insert(op.gate->weight.type);
  block.use.has_gates |= op.gate.has_value();
  block.use.attention.insert({.weights = op.query.weight.type,
                              .kv_type = block.limits.kv_type,
                              .head_dim = op.head_dim,
                              .rope_pairs = block.model.ropes[op.rope].pairs,
                              .has_head_norms = op.query_norm.has_value(),
                              .has_window = op.window > 0,
                              .has_column_orders = op.query.weight.reordered,
                              .value_weights = value_weights,
                              .normalises_values = op.normalises_values,
                              .has_sinks = op.sinks.has_value()});
}

void RunKind(const LatentAttentionSpec& op, const BlockCall& call) { RunLatentAttention(op, call); }

void AddUseOfKind(const LatentAttentionSpec& op, const UseOfBlock& block) {
  block.use.normed_products.insert({op.query.weight.type, op.latent.weight.type});
  block.use.head_products.insert({op.key.weight.type, op.value.weight.type});
  block.use.row_attention.insert({block.limits.kv_type, op.row_width(), 0, op.rank});
}

void RunKind(const SparseAttentionSpec& op, const BlockCall& call) { RunSparseAttention(op, call); }

void AddUseOfKind(const SparseAttentionSpec& op, const UseOfBlock& block) {
  const int dim = op.attention.head_dim;
  block.use.normed_products.insert({op.attention.query.weight.type, op.index_query.weight.type});
  block.use.row_attention.insert({block.limits.kv_type, dim, dim, dim});
  block.use.has_key_index = block.use.has_gates = true;
}

// N-grams

void RunKind(const NgramSpec& op, const BlockCall& call) { RunNgrams(op, call); }

void AddUseOfKind(const NgramSpec& op, const UseOfBlock& block) {
  block.use.normed_products.insert(op.key.weight.type);
}

// Delta net

void RunKind(const DeltaNetSpec& op, const BlockCall& call) {
  using enum DeltaNetSpec::Buffer;
  const Arena& arena = call.context.arena;
  ProjectIn({{op.query, call.Buffer(kQueries)},
             {op.key, call.Buffer(kKeys)},
             {op.value, call.Buffer(kValues)},
             {op.gate, call.Buffer(kGates)},
             {op.strength, call.Buffer(kStrengths)},
             {op.decay, call.Buffer(kDecays)}},
            call);
  const int key_heads = call.layout.slice.items.size();
  call.context.backend.DeltaNet(
      {.batch = call.batch,
       .key_heads = key_heads,
       .value_heads = key_heads * op.group(),
       .key_dim = op.key_dim,
       .value_dim = op.value_dim,
       .taps = op.taps,
       .is_tiled = op.is_tiled,
       .inputs = {call.Buffer(kQueries), call.Buffer(kKeys), call.Buffer(kValues)},
       .filters = {arena.FloatsOf(op.query_filter), arena.FloatsOf(op.key_filter),
                   arena.FloatsOf(op.value_filter)},
       .gates = call.Buffer(kGates),
       .strengths = call.Buffer(kStrengths),
       .decays = call.Buffer(kDecays),
       .decay_rates = arena.FloatsOf(op.decay_rates),
       .decay_biases = arena.FloatsOf(op.decay_biases),
       .norm = {arena.FloatsOf(op.result_norm), call.norm.epsilon},
       .states = arena.At<float>(call.layout.state),
       .out = call.Buffer(kResults),
       .has_sigmoid_gate = op.has_sigmoid_gate});
  ProjectOut(op.output, call.Buffer(kResults), call);
}

void AddUseOfKind(const DeltaNetSpec& op, const UseOfBlock& block) {
  block.use.delta_nets.insert(
      {op.key_dim, op.value_dim, op.taps, op.is_tiled, op.has_sigmoid_gate});
  block.use.normed_products.insert({op.query.weight.type, op.gate.weight.type});
}

// Dense feed-forward

void RunGateUp(const FeedForwardSpec& op, float* gated, const BlockCall& call) {
  const Arena& arena = call.context.arena;
  if (!op.adapts_inputs()) {
    return call.context.backend.GateUp({.x = call.x,
                                        .num_tokens = call.batch.num_tokens,
                                        .norm = call.norm,
                                        .gate = arena.MatrixOf(op.gate),
                                        .up = arena.MatrixOf(op.up),
                                        .activation = op.activation,
                                        .out = gated});
  }
  float* up = call.Buffer(FeedForwardSpec::kUp);
  const int width = call.layout.slice.items.size();
  ProjectIn({{op.gate, gated}, {op.up, up}}, call);
  call.context.backend.Gate({.num_tokens = call.batch.num_tokens,
                             .width = width,
                             .x = up,
                             .x_stride = width,
                             .gate = gated,
                             .gate_stride = width,
                             .function = GateFunctionOf(op.activation),
                             .out = gated,
                             .out_stride = width});
}

void RunKind(const FeedForwardSpec& op, const BlockCall& call) {
  float* gated = call.Buffer(FeedForwardSpec::kGated);
  RunGateUp(op, gated, call);
  if (op.output_gate) {
    // It is applied before the down projection, where there are fewer values.
    float* gate = call.Buffer(FeedForwardSpec::kOutputGate);
    const int width = call.layout.slice.items.size();
    ProjectIn({{*op.output_gate, gate}}, call);
    call.context.backend.Gate({.num_tokens = call.batch.num_tokens,
                               .width = width,
                               .x = gated,
                               .x_stride = width,
                               .gate = gate,
                               .gate_stride = 1,
                               .is_one_gate = true,
                               .function = GateFunction::kSigmoid,
                               .out = gated,
                               .out_stride = width});
  }
  ProjectOut(op.down, gated, call);
}

void AddUseOfKind(const FeedForwardSpec& op, const UseOfBlock& block) {
  block.use.feed_forward.insert({op.gate.weight.type, op.activation, op.gate.weight.reordered});
  block.use.has_gates |= op.output_gate.has_value();
}

// Experts

// Every rank routes alike, because it starts from the same bits.
ExpertsArgs ArgsOf(const ExpertsSpec& op, const BlockCall& call) {
  const Arena& arena = call.context.arena;
  return {.x = call.x,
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
          .held = op.ExpertsOf(call.layout.slice),
          .activation = op.activation,
          .clamping = op.clamping,
          .router_gain = arena.FloatsOf(op.router_gain),
          .router_scale = op.router_scale,
          .router_bias = arena.FloatsOf(op.router_bias),
          .expert_scales = arena.FloatsOf(op.expert_scales),
          .routing = op.routing,
          .choice_bias = arena.FloatsOf(op.choice_bias)};
}

void RunKind(const ExpertsSpec& op, const BlockCall& call) {
  call.context.backend.Experts(ArgsOf(op, call));
}

void AddUseOfKind(const ExpertsSpec& op, const UseOfBlock& block) {
  for (const Projection* stack : {&op.gate, &op.up, &op.down}) {
    block.use.experts.insert({stack->weight.type, op.IsDealt(block.slice), op.activation,
                              op.router_gain || op.router_bias || op.expert_scales,
                              op.routing.is_sigmoid});
  }
}

// Layer input

void RunKind(const LayerInputSpec& op, const BlockCall& call) {
  const ShardContext& context = call.context;
  const Range columns = call.layout.slice.items;
  float* gated = call.Buffer(LayerInputSpec::kGated);
  const float* inputs = context.arena.At<float>(context.layout.layer_inputs[0]) +
                        int64_t{call.first_token} * context.model.layer_input_width();
  ProjectIn({{op.gate, gated}}, call);
  context.backend.Gate({.num_tokens = call.batch.num_tokens,
                        .width = columns.size(),
                        .x = inputs + op.offset + columns.begin,
                        .x_stride = context.model.layer_input_width(),
                        .gate = gated,
                        .gate_stride = columns.size(),
                        .function = GateFunctionOf(op.activation),
                        .scale = 1 / std::numbers::sqrt2_v<float>,
                        .out = gated,
                        .out_stride = columns.size()});
  ProjectOut(op.down, gated, call);
}

void AddUseOfKind(const LayerInputSpec& op, const UseOfBlock& block) {
  block.use.normed_products.insert(op.gate.weight.type);
  block.use.has_gates = true;
}

}  // namespace

void RunOperator(const Operator& op, const BlockCall& call) {
  std::visit([&](const auto& kind) { RunKind(kind, call); }, op);
}

ExpertsArgs ExpertsArgsOf(const ExpertsSpec& op, const BlockCall& call) { return ArgsOf(op, call); }

void AddKernelUse(const BlockSpec& block, const BlockSlice& slice, const ModelSpec& model,
                  const Limits& limits, KernelUse& use) {
  use.has_post_norms |= block.post_norm || block.is_parallel;
  if (block.mixer) {
    use.has_streams = use.has_gates = true;
    use.normed_products.insert(block.mixer->down.weight.type);
  }
  if (slice.items.size() == 0) return;
  for (const WeightUse& weight : WeightsOf(block, slice)) {
    if (!weight.tensor->adapter) continue;
    use.normed_products.insert({weight.tensor->type, TensorType::kF32});
    use.has_gates = true;
  }
  std::visit([&](const auto& kind) { AddUseOfKind(kind, {slice, model, limits, use}); }, block.op);
}

}  // namespace plimsoll
