#include "shard/layout.h"

#include <algorithm>

#include "kernels/footprint.h"
#include "shard/layout_parts.h"

namespace plimsoll {
namespace {

constexpr int kSmallestFfnCut = 32;

// Hands out consecutive aligned regions of an arena that does not exist yet.
class Carver {
 public:
  explicit Carver(DeviceKind kind) : kind_(kind) {}

  int64_t used_bytes() const { return used_bytes_; }

  Region Bytes(int64_t bytes) {
    const Region region{used_bytes_, bytes};
    used_bytes_ += RoundUp(bytes, kDeviceAlignment);
    return region;
  }

  template <typename T>
  Region Array(int64_t rows, int64_t columns = 1) {
    return Bytes(rows * columns * static_cast<int64_t>(sizeof(T)));
  }

  VectorSlice Vector(const Tensor& tensor, Range values) {
    return {&tensor, values, Array<float>(tensor.rows, values.size())};
  }
  VectorSlice Vector(const Tensor& tensor) { return Vector(tensor, {0, tensor.columns}); }
  std::optional<VectorSlice> VectorIfAny(const std::optional<Tensor>& tensor) {
    return tensor ? std::optional(Vector(*tensor)) : std::nullopt;
  }

  MatrixSlice Matrix(const Tensor& tensor, Range rows, Range columns) {
    const int64_t one = PackedMatrixBytes(kind_, tensor.type, rows.size(), columns.size());
    return {&tensor, rows, columns,
            Bytes(tensor.stack > 1 ? tensor.stack * RoundUp(one, kDeviceAlignment) : one),
            Array<int32_t>(tensor.reordered ? columns.size() : 0)};
  }

  MatrixSlice Rows(const Projection& projection, Range rows) {
    MatrixSlice slice = Matrix(projection.weight, rows, {0, projection.weight.columns});
    if (projection.bias) slice.bias = Vector(*projection.bias, rows);
    return slice;
  }

  MatrixSlice Columns(const Projection& projection, Range columns, bool with_bias) {
    MatrixSlice slice = Matrix(projection.weight, {0, projection.weight.rows}, columns);
    if (projection.bias && with_bias) slice.bias = Vector(*projection.bias);
    return slice;
  }

 private:
  DeviceKind kind_;
  int64_t used_bytes_ = 0;
};

Range ValuesOf(const LayerSpec& layer, Range heads) {
  return {heads.begin * layer.head_dim, heads.end * layer.head_dim};
}

void CarveAttention(const LayerSpec& layer, Range heads, bool leads, Carver& carver,
                    LayerLayout& out) {
  out.heads = heads;
  out.kv_heads = KvHeadsOf(layer, heads);
  out.attention_norm = carver.Vector(layer.attention_norm);
  out.query = carver.Rows(layer.query, ValuesOf(layer, heads));
  out.key = carver.Rows(layer.key, ValuesOf(layer, out.kv_heads));
  out.value = carver.Rows(layer.value, ValuesOf(layer, out.kv_heads));
  out.output = carver.Columns(layer.output, OutputColumnsOf(layer, heads), leads);
  out.query_norm = carver.VectorIfAny(layer.query_norm);
  out.key_norm = carver.VectorIfAny(layer.key_norm);
  out.post_attention_norm = carver.VectorIfAny(layer.post_attention_norm);
}

void CarveFeedForward(const LayerSpec& layer, Range ffn, bool leads, Carver& carver,
                      LayerLayout& out) {
  out.ffn_norm = carver.Vector(layer.ffn_norm);
  out.gate = carver.Rows(layer.gate, ffn);
  out.up = carver.Rows(layer.up, ffn);
  out.down = carver.Columns(layer.down, ffn, leads);
  if (layer.experts) out.router = carver.Vector(layer.experts->router);
  out.post_ffn_norm = carver.VectorIfAny(layer.post_ffn_norm);
}

void CarvePageTables(const Limits& limits, Carver& carver, ShardLayout& out) {
  out.page_table = carver.Array<int32_t>(limits.slots, limits.pages_per_slot());
  out.window_page_table =
      carver.Array<int32_t>(limits.window > 0 ? limits.slots : 0, limits.pages_per_slot());
}

void CarveOuterWeights(const ModelSpec& model, const Role& role, Range vocab, Carver& carver,
                       ShardLayout& out) {
  const Range hidden{0, model.hidden};
  if (role.first_stage) out.embedding = carver.Matrix(model.embedding, vocab, hidden);
  if (role.last_stage) {
    out.final_norm = carver.Vector(model.final_norm);
    const bool embedding_serves = role.first_stage && !model.head;
    out.head =
        embedding_serves ? *out.embedding : carver.Matrix(model.head_or_embedding(), vocab, hidden);
  }
  for (const RopeSpec& rope : model.ropes) {
    out.rope_frequencies.push_back(carver.Array<float>(rope.dims() / 2));
  }
}

void CarveScratch(const ModelSpec& model, const Role& role, const ActivationWidths& widths,
                  int vocab_rows, const Limits& limits, Carver& carver, ShardLayout& out) {
  const int tokens = limits.step_tokens;
  const int last_rows = role.last_stage ? limits.sampled_rows : 0;
  const bool samples = role.last_stage && role.leads;
  const int sampler_rows = samples ? limits.sampled_rows : 0;
  out.tokens = carver.Array<int32_t>(tokens);
  out.positions = carver.Array<int32_t>(tokens);
  out.slots = carver.Array<int32_t>(tokens);
  out.runs = carver.Array<Run>(std::min(tokens, limits.slots));
  out.sampled_rows = carver.Array<int32_t>(limits.sampled_rows);
  out.sample_settings = carver.Array<SampleSettings>(sampler_rows);

  out.logit_biases = carver.Array<LogitBias>(sampler_rows, kMaxLogitBiases);
  out.sample_results = carver.Array<SampleResult>(last_rows);
  out.history = carver.Array<uint16_t>(samples ? limits.slots : 0, model.vocab);
  out.logits = carver.Array<float>(last_rows, samples ? model.vocab : vocab_rows);
  out.residual = carver.Array<float>(tokens, model.hidden);
  out.branch = carver.Array<float>(tokens, widths.branch);
  out.queries = carver.Array<float>(tokens, widths.query);
  out.keys = carver.Array<float>(tokens, widths.key);
  out.values = carver.Array<float>(tokens, widths.key);
  out.attended = carver.Array<float>(tokens, widths.attended);
  out.gated = carver.Array<float>(tokens, widths.ffn.dense);
  const bool adds_locally = role.kind == DeviceKind::kCpu && role.width > 1;
  out.peer_sums =
      carver.Array<float>(adds_locally ? int64_t{role.width} * tokens : 0, model.hidden);
  const int ffn = std::max(widths.ffn.dense, widths.ffn.expert);
  out.workspace_shape = {.step_tokens = tokens,
                         .sampled_rows = limits.sampled_rows,
                         .matrix_rows = std::max({model.hidden, widths.query, ffn}),
                         .matrix_columns = std::max({model.hidden, widths.attended, ffn}),
                         .heads = widths.heads,
                         .head_dim = widths.head_dim,
                         .vocab = role.last_stage ? model.vocab : 0,
                         .experts = widths.ffn.experts,
                         .active_experts = widths.ffn.active_experts,
                         .expert_width = widths.ffn.expert,
                         .hidden = widths.ffn.experts > 0 ? model.hidden : 0};
  out.workspace = carver.Bytes(WorkspaceBytes(role.kind, out.workspace_shape));
}

}  // namespace

Range KvHeadsOf(const LayerSpec& layer, Range heads) {
  const int group = layer.heads / layer.kv_heads;
  return {heads.begin / group, CeilDiv(heads.end, group)};
}

Range OutputColumnsOf(const LayerSpec& layer, Range heads) {
  if (layer.output.weight.reordered) return {0, layer.output.weight.columns};
  const int block = InfoOf(layer.output.weight.type).block_values;
  const Range values = ValuesOf(layer, heads);
  return {values.begin / block * block, RoundUp(values.end, block)};
}

int FfnCutColumns(const LayerSpec& layer) {
  return std::max(kSmallestFfnCut, InfoOf(layer.down.weight.type).block_values);
}

Role RoleOf(const ModelSpec& model, DeviceKind kind, Range layers, int rank, int width) {
  return {.kind = kind,
          .first_stage = layers.begin == 0,
          .last_stage = layers.end == std::ssize(model.layers),
          .leads = rank == 0,
          .width = width};
}

int WindowOf(const ModelSpec& model) {
  int window = 0;
  for (const LayerSpec& layer : model.layers) window = std::max(window, layer.window);
  return window;
}

void ActivationWidths::FeedForward::Cover(const LayerSpec& layer, int columns) {
  int& widest = layer.experts ? expert : dense;
  widest = std::max(widest, columns);
  if (!layer.experts) return;
  experts = std::max(experts, layer.experts->router.rows);
  active_experts = std::max(active_experts, layer.experts->active);
}

void ActivationWidths::CoverHeads(const LayerSpec& layer, Range slice) {
  heads = std::max(heads, slice.size());
  head_dim = std::max(head_dim, layer.head_dim);
  query = std::max(query, slice.size() * layer.head_dim);
  key = std::max(key, KvHeadsOf(layer, slice).size() * layer.head_dim);
  attended = std::max(attended, OutputColumnsOf(layer, slice).size());
  if (layer.post_attention_norm || layer.post_ffn_norm) branch = layer.output.weight.rows;
}

int64_t AttentionBytes(const LayerSpec& layer, Range heads, DeviceKind kind, bool leads) {
  Carver carver(kind);
  LayerLayout unused;
  CarveAttention(layer, heads, leads, carver, unused);
  return carver.used_bytes();
}

int64_t FeedForwardBytes(const LayerSpec& layer, Range ffn, DeviceKind kind, bool leads) {
  Carver carver(kind);
  LayerLayout unused;
  CarveFeedForward(layer, ffn, leads, carver, unused);
  return carver.used_bytes();
}

int64_t LayerKvBytes(const LayerSpec& layer, Range heads, const Limits& limits) {
  const int64_t page = KvPageBytes(limits.kv_type, KvHeadsOf(layer, heads).size(), layer.head_dim);
  const int pages = layer.window > 0 ? limits.window_pages : limits.kv_pages;
  return RoundUp(pages * page, kDeviceAlignment);
}

int64_t OuterWeightBytes(const ModelSpec& model, const Role& role, int vocab_rows) {
  Carver carver(role.kind);
  ShardLayout unused;
  CarveOuterWeights(model, role, {0, vocab_rows}, carver, unused);
  return carver.used_bytes();
}

int64_t PageTableBytes(const Limits& limits) {
  const int64_t one = int64_t{sizeof(int32_t)} * limits.slots * limits.pages_per_slot();
  return (limits.window > 0 ? 2 : 1) * RoundUp(one, kDeviceAlignment);
}

int64_t ScratchBytes(const ModelSpec& model, const Role& role, const ActivationWidths& widths,
                     int vocab_rows, const Limits& limits) {
  Carver carver(role.kind);
  ShardLayout unused;
  CarveScratch(model, role, widths, vocab_rows, limits, carver, unused);
  return carver.used_bytes();
}

ShardLayout LayOutShard(const ModelSpec& model, const Shard& shard, const Limits& limits) {
  const Role role = RoleOf(model, shard.kind, shard.layers, shard.rank, shard.width);
  const LayerSpec* layers = &model.layers[shard.layers.begin];
  Carver carver(shard.kind);
  ShardLayout layout;
  ActivationWidths widths;

  CarveOuterWeights(model, role, shard.vocab, carver, layout);
  layout.layers.resize(shard.layers.size());
  for (int i = 0; i < shard.layers.size(); ++i) {
    const LayerSlice& slice = shard.slices[i];
    CarveAttention(layers[i], slice.heads, role.leads, carver, layout.layers[i]);
    CarveFeedForward(layers[i], slice.ffn, role.leads, carver, layout.layers[i]);
    widths.CoverHeads(layers[i], slice.heads);
    widths.ffn.Cover(layers[i], slice.ffn.size());
  }
  layout.weight_bytes = carver.used_bytes();

  for (int i = 0; i < shard.layers.size(); ++i) {
    layout.layers[i].kv_pages =
        carver.Bytes(LayerKvBytes(layers[i], shard.slices[i].heads, limits));
  }
  CarvePageTables(limits, carver, layout);
  layout.kv_bytes = carver.used_bytes() - layout.weight_bytes;

  CarveScratch(model, role, widths, shard.vocab.size(), limits, carver, layout);
  layout.scratch_bytes = carver.used_bytes() - layout.weight_bytes - layout.kv_bytes;
  return layout;
}

}  // namespace plimsoll
