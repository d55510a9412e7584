#include "model/families/binder.h"

#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/status.h"
#include "model/families/adapter.h"
#include "model/families/tensor_table.h"
#include "model/weights/tensor_origin.h"

namespace plimsoll {
namespace {

constexpr char kWithoutActOrder[] = "use a checkpoint with desc_act false or group_size -1";

Projection PartOf(const Projection& fused, int first_row, int rows) {
  Projection part{.weight = RowsOf(fused.weight, {first_row, first_row + rows}),
                  .bias = fused.bias};
  if (part.bias) {
    part.bias->offset += RowBytes(part.bias->type, first_row);
    part.bias->columns = rows;
  }
  return part;
}

// `name` with its '#', if it has one, replaced.
std::string Numbered(std::string name, int expert) {
  const size_t mark = name.find('#');
  return mark == std::string::npos ? name : name.replace(mark, 1, std::to_string(expert));
}

}  // namespace

Binder::Binder(ModelConfig& model_config, TensorTable& table, Adapter* adapter)
    : config_(model_config),
      spec_(model_config.spec),
      family_(*model_config.family),
      names_(*model_config.names),
      table_(table),
      adapter_(adapter) {}

void Binder::Bind() {
  BindEnds();
  if (!names_.rope_divisors.empty()) BindRope(spec_.ropes.front());
  if (family_.code != nullptr) return family_.code->bind_layers(*this);
  BindLayers([this](const LayerConfig& shape) { return BindLayer(shape); });
}

void Binder::BindLayers(const std::function<LayerSpec(const LayerConfig&)>& bind_layer) {
  for (size_t i = 0; i < config_.layers.size() && table_.ok(); ++i) {
    prefix_ = config_.lone_layer_prefix;
    if (prefix_.empty()) prefix_ = fmt::format("{}{}.", names_.layer_prefix, i);
    spec_.layers.push_back(bind_layer(config_.layers[i]));
  }
  prefix_.clear();
}

Tensor Binder::Take(std::string_view role, int rows, int columns, int stack) {
  DropPlaceholderBias(Stem(role));
  Tensor tensor = table_.Matrix(Stem(role), rows, columns, stack);
  Adapt(role, {&tensor, 1});
  return tensor;
}

void Binder::Adapt(std::string_view role, std::span<Tensor> parts) {
  if (adapter_ == nullptr || prefix_.empty() || !table_.ok()) return;
  adapter_->Attach(static_cast<int>(spec_.layers.size()), role, parts);
}

Tensor Binder::TakeFloats(std::string_view role, int rows, int columns, int stack) {
  Tensor tensor = table_.Matrix(Stem(role), rows, columns, stack);
  if (InfoOf(tensor.type).block_values != 1) {
    table_.Fail(Unsupported("tensor '{}' is {}; it must be F32, F16 or BF16", tensor.name,
                            InfoOf(tensor.type).name));
  }
  return tensor;
}

Tensor Binder::Norm(std::string_view role, int size) {
  Tensor gain = table_.Vector(Stem(role), size);
  if (config_.norms_lack_one && table_.ok()) {
    gain.origin = std::make_shared<TensorOrigin>(
        TensorOrigin{.matrices = {StoredMatrixOf(gain, 0)}, .addend = 1});
    gain.type = TensorType::kF32;
  }
  return gain;
}

Projection Binder::Project(std::string_view role, int rows, int columns, bool needs_bias) {
  const std::string stem = Stem(role);
  Projection projection{.weight = table_.Matrix(stem, rows, columns)};
  Adapt(role, {&projection.weight, 1});
  if (needs_bias || table_.HasBias(stem)) projection.bias = table_.Vector(stem, rows, "bias");
  return projection;
}

// GPTQ's tools long saved a bias of zeros with every matrix.
void Binder::DropPlaceholderBias(const std::string& stem) {
  if (!config_.has_ffn_biases && table_.IsGptq(stem)) table_.DropBias(stem);
}

void Binder::BindEnds() {
  const std::string head = Stem(names_.head);
  // A tied pair is stored once, under either name.
  const bool stored_as_head =
      config_.may_tie_head && !table_.Has(Stem(names_.embedding)) && table_.Has(head);
  const std::string embedding = stored_as_head ? head : Stem(names_.embedding);
  spec_.vocab = table_.RowCount(embedding);
  spec_.embedding = table_.Matrix(embedding, spec_.vocab, spec_.hidden);
  if (family_.scales_embedding) {
    spec_.embedding_scale = std::sqrt(static_cast<float>(spec_.hidden));
  }
  if (!family_.streams) spec_.final_norm = Norm(names_.final_norm, spec_.hidden);
  if (table_.Has(head) || !(config_.may_tie_head || table_.is_decoder_alone())) {
    spec_.head = table_.Matrix(head, spec_.vocab, spec_.hidden);
  }
  if (!names_.classifier.empty() && table_.Has(Stem(names_.classifier))) {
    spec_.classifier = table_.Matrix(Stem(names_.classifier), 2, spec_.hidden);
  }
  spec_.generates = (spec_.head || config_.may_tie_head) && !spec_.classifier;
  if (spec_.embedding.reordered || spec_.head_or_embedding().reordered) {
    table_.Fail(
        Unsupported("an output head in GPTQ's act-order is not supported; {}", kWithoutActOrder));
  }
}

void Binder::BindRope(RopeSpec& rope) {
  const auto divisors = [&](std::string_view role) {
    return table_.Vector(Stem(role), rope.dims() / 2);
  };
  if (rope.short_context > 0 || table_.Has(Stem(names_.long_rope_divisors))) {
    rope.short_context = config_.original_context;
    rope.short_rates = rope.rates;
    rope.rates.divisors = divisors(names_.long_rope_divisors);
    rope.short_rates.divisors = divisors(names_.short_rope_divisors);
  } else if (table_.Has(Stem(names_.rope_divisors))) {
    rope.rates.divisors = divisors(names_.rope_divisors);
  }
}

LayerSpec Binder::BindLayer(const LayerConfig& shape) {
  const int hidden = spec_.hidden;
  BlockSpec attention{Norm(names_.attention_norm, hidden), BindAttention(shape)};
  BlockSpec ffn{Norm(family_.post_norms ? names_.pre_ffn_norm : names_.ffn_norm, hidden)};
  if (family_.post_norms) {
    attention.post_norm = Norm(names_.post_attention_norm, hidden);
    ffn.post_norm = Norm(names_.post_ffn_norm, hidden);
  }
  ffn.op = shape.expert_width > 0 ? Operator(BindExperts(shape)) : BindFeedForward(shape);
  return {{std::move(attention), std::move(ffn)}};
}

AttentionSpec Binder::BindAttention(const LayerConfig& shape, int query_parts) {
  // A window that holds the trained context is none.
  const bool has_window = shape.is_local && config_.window < spec_.trained_context;
  AttentionSpec op{.heads = shape.heads,
                   .kv_heads = shape.kv_heads,
                   .head_dim = shape.head_dim,
                   .window = has_window ? config_.window : 0,
                   .rope = shape.is_local && family_.window_rope ? 1 : 0,
                   .query_scale = shape.query_scale,
                   .kv_layer = shape.kv_layer};
  const int hidden = spec_.hidden;
  const int query_width = op.heads * op.head_dim;
  const int kv_width = op.kv_heads * op.head_dim;
  const int query_rows = query_parts * query_width;

  // llama.cpp's converter fuses them in any family, if it is asked to.
  if (family_.fused || Has(names_.qkv)) {
    const Projection qkv =
        Project(names_.qkv, query_rows + 2 * kv_width, hidden, family_.needs_qkv_bias);
    op.query = PartOf(qkv, 0, query_rows);
    if (!shape.kv_layer) {
      op.key = PartOf(qkv, query_rows, kv_width);
      op.value = PartOf(qkv, query_rows + kv_width, kv_width);
    }
  } else {
    op.query = Project(names_.query, query_rows, hidden, family_.needs_qkv_bias);
    if (!shape.kv_layer) op.key = Project(names_.key, kv_width, hidden, family_.needs_qkv_bias);
    if (op.key && !shape.key_makes_values)
      op.value = Project(names_.value, kv_width, hidden, family_.needs_qkv_bias);
  }
  op.output = Project(names_.output, hidden, query_width);
  if (family_.head_norms) {
    op.query_norm = Norm(names_.query_norm, op.head_dim);
    if (op.key) op.key_norm = Norm(names_.key_norm, op.head_dim);
  }
  return op;
}

FeedForwardSpec Binder::BindFeedForward(const LayerConfig& shape) {
  return BindFeedForward(
      shape.ffn_width, shape.activation,
      {.gate = names_.gate, .up = names_.up, .gate_up = names_.gate_up, .down = names_.down});
}

FeedForwardSpec Binder::BindFeedForward(int width, Activation activation,
                                        const ExpertNames& names) {
  FeedForwardSpec op{.width = width, .activation = activation};
  for (const std::string_view role : {names.gate, names.up, names.gate_up, names.down}) {
    DropPlaceholderBias(Stem(role));
  }
  if (family_.fused) {
    const Projection gate_up = Project(names.gate_up, 2 * width, spec_.hidden);
    op.gate = PartOf(gate_up, 0, width);
    op.up = PartOf(gate_up, width, width);
  } else {
    op.gate = Project(names.gate, width, spec_.hidden);
    op.up = Project(names.up, width, spec_.hidden);
  }
  op.down = Project(names.down, spec_.hidden, width);
  if (op.down.weight.reordered && table_.ok()) FoldColumnOrder(op);
  return op;
}

// Gate and up make the down projection's inputs in the order of its sorted columns, so that the
// three can be cut like any others.
void Binder::FoldColumnOrder(FeedForwardSpec& op) {
  const GptqGroups groups = std::get<GptqMatrix>(StoredMatrixOf(op.down.weight, 0)).groups;
  for (Projection* projection : {&op.gate, &op.up}) {
    TensorOrigin origin = OriginOf(projection->weight);
    auto* matrix = std::get_if<GptqMatrix>(&origin.matrices.front());
    if (matrix == nullptr || projection->bias || projection->weight.adapter ||
        op.down.weight.adapter) {
      table_.Fail(
          Unsupported("GPTQ's act-order is not supported where '{}' has a bias or is not "
                      "quantised, or in a feed-forward with an adapter; {}",
                      projection->weight.name, kWithoutActOrder));
      return;
    }
    matrix->row_groups = groups;
    projection->weight.origin = std::make_shared<TensorOrigin>(std::move(origin));
  }
  op.down.weight.reordered = false;
}

// The first if the layer has none of them, so that the error names the usual tensor.
const ExpertNames& Binder::FindExpertNames() const {
  for (const ExpertNames& names : names_.experts) {
    if (names.down.empty()) break;
    if (table_.Has(Numbered(Stem(names.gate.empty() ? names.gate_up : names.gate), 0))) {
      return names;
    }
  }
  return names_.experts.front();
}

Tensor Binder::Stack(std::string_view role, int rows, int columns) {
  if (role.find('#') == std::string_view::npos) {
    return table_.Matrix(Stem(role), rows, columns, config_.experts);
  }
  Tensor stack;
  TensorOrigin origin;
  for (int expert = 0; expert < config_.experts && table_.ok(); ++expert) {
    const std::string stem = Numbered(Stem(role), expert);
    DropPlaceholderBias(stem);
    const Tensor matrix = table_.Matrix(stem, rows, columns);
    if (expert == 0) stack = matrix;
    if (matrix.type != stack.type) {
      table_.Fail(Unsupported("tensor '{}' is {} and '{}' is {}; a layer's experts must agree",
                              stack.name, InfoOf(stack.type).name, matrix.name,
                              InfoOf(matrix.type).name));
    }
    origin.matrices.push_back(StoredMatrixOf(matrix, 0));
  }
  stack.stack = config_.experts;
  stack.origin = std::make_shared<TensorOrigin>(std::move(origin));
  return stack;
}

ExpertsSpec Binder::ExpertsOf(const LayerConfig& shape) const {
  const int width = shape.expert_width;
  return {.count = config_.experts,
          .active = config_.active_experts,
          .width = width,
          .renormalises = config_.renormalises_experts,
          .activation = shape.activation,
          .clamping = config_.clamping,
          .routing = config_.routing};
}

ExpertsSpec Binder::BindExperts(const LayerConfig& shape) {
  const ExpertNames& names = FindExpertNames();
  const int width = shape.expert_width;
  ExpertsSpec op = ExpertsOf(shape);
  DropPlaceholderBias(Stem(names.router));
  op.router = table_.Matrix(Stem(names.router), config_.experts, spec_.hidden);
  if (names.gate.empty()) {
    const Tensor gate_up = Stack(names.gate_up, 2 * width, spec_.hidden);
    op.gate.weight = RowsOf(gate_up, {0, width});
    op.up.weight = RowsOf(gate_up, {width, 2 * width});
  } else {
    op.gate.weight = Stack(names.gate, width, spec_.hidden);
    op.up.weight = Stack(names.up, width, spec_.hidden);
  }
  op.down.weight = Stack(names.down, spec_.hidden, width);
  if (config_.quantization && config_.quantization->act_order) {
    table_.Fail(Unsupported("a mixture of experts in GPTQ's act-order is not supported; {}",
                            kWithoutActOrder));
  }
  return op;
}

absl::StatusOr<ModelSpec> BindTensors(ModelConfig model_config, std::span<const Header> headers,
                                      Range files, Adapter* adapter) {
  TensorTable table(model_config.quantization, model_config.is_multimodal);
  table.Skip(model_config.skipped_prefixes);
  if (model_config.ngram_layer >= 0) table.SetNgramsApart();
  for (int i = files.begin; i < files.end; ++i) {
    RETURN_IF_ERROR(WithContext(table.Add(headers[i], i), headers[i].file->name()));
  }
  const std::string& name = headers[files.begin].file->name();
  if (table.empty()) return InvalidArgument("{} holds no weights", name);
  Binder(model_config, table, adapter).Bind();
  RETURN_IF_ERROR(WithContext(table.Finish(model_config.spec), name));
  if (adapter != nullptr) RETURN_IF_ERROR(adapter->Finish(model_config.spec));
  return std::move(model_config.spec);
}

absl::StatusOr<ModelSpec> BindTensors(const ModelConfig& model_config,
                                      const ModelHeaders& model_headers) {
  const Range draft = model_headers.DraftHeaders();
  std::optional<Adapter> adapter;
  if (draft.end < std::ssize(model_headers.headers)) adapter.emplace(model_headers, model_config);
  return BindTensors(model_config, model_headers.headers, {0, draft.begin},
                     adapter ? &*adapter : nullptr);
}

}  // namespace plimsoll
