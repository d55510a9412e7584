// Gemma 4: global layers have wider heads than local ones, a mixture runs beside a dense
// feed-forward, and the small (E) models have per-layer embeddings and share keys and values.
#include <algorithm>
#include <cmath>
#include <string>

#include "base/status.h"
#include "model/families/binder.h"
#include "model/families/config_rules.h"
#include "model/files/damage.h"
#include "model/formats/config_reader.h"

namespace plimsoll {
namespace {

// What both formats have in common, once the layers' shapes are known. Each of the last `shared`
// layers attends to the keys and values of the last earlier layer of its kind.
void FinishGemma4(ConfigReader& settings, double shared, ModelConfig& model_config) {
  std::vector<LayerConfig>& layers = model_config.layers;
  const int count = static_cast<int>(layers.size());
  const int own = count - static_cast<int>(std::min<double>(shared, count));
  for (int i = 0; i < count; ++i) {
    LayerConfig& layer = layers[i];
    layer.query_scale = 1;
    const auto first_alike = std::ranges::find(layers, layer.is_local, &LayerConfig::is_local);
    if (layer.head_dim != first_alike->head_dim) {
      settings.Fail(Unsupported("layers of one kind with different head sizes are not supported"));
    }
    if (i < own) continue;
    int owner = own - 1;
    while (owner >= 0 && layers[owner].is_local != layer.is_local) --owner;
    if (owner < 0 || layers[owner].kv_heads != layer.kv_heads ||
        layers[owner].heads != layer.heads) {
      return settings.Fail(
          Unsupported("layer {} shares the keys and values of no earlier layer of its shape; a "
                      "drafter cannot run by itself",
                      i));
    }
    layer.kv_layer = owner;
    // Some checkpoints store these tensors, although the layer does not use them.
    const TensorNames& names = *model_config.names;
    for (const std::string_view role : {names.key, names.value, names.key_norm}) {
      model_config.skipped_prefixes.push_back(fmt::format("{}{}.{}.", names.layer_prefix, i, role));
    }
  }
  // What a GPU launches in a decode step, norms of results included.
  constexpr int kDenseKernels = 9, kExpertKernels = 7, kLayerInputKernels = 4;
  model_config.spec.layer_kernels = kDenseKernels +
                                    (model_config.experts > 0 ? kExpertKernels : 0) +
                                    (model_config.layer_input_width > 0 ? kLayerInputKernels : 0);
}

// 0 if it is absent or 0.
int WidthOrNone(ConfigReader& settings, std::string_view key) {
  return settings.Number(key, 0) == 0 ? 0 : settings.Count(key, kMaxWidth);
}

void ReadGemma4Heads(ConfigReader& settings, int index, int layers, LayerConfig& layer) {
  layer.key_makes_values = !layer.is_local && settings.Flag("attention_k_eq_v", false);
  if (!settings.HasSection("per_layer_config")) {
    if (!layer.is_local) layer.head_dim = settings.Count("global_head_dim", kMaxWidth, 512);
    if (layer.key_makes_values)
      layer.kv_heads = settings.Count("num_global_key_value_heads", kMaxHeads, layer.kv_heads);
    return;
  }
  // `transformers` pads the layers' numbers with zeros when it saves them.
  for (size_t digits = 1; digits <= std::to_string(layers).size(); ++digits) {
    const std::string section = fmt::format("per_layer_config.{:0{}}.", index, digits);
    layer.head_dim = settings.Count(section + "head_dim", kMaxWidth, layer.head_dim);
    layer.kv_heads = settings.Count(section + "num_key_value_heads", kMaxHeads, layer.kv_heads);
  }
}

void ReadGemma4Json(ConfigReader& settings, ModelConfig& model_config) {
  if (settings.Text("use_bidirectional_attention", "vision") != "vision") {
    settings.Fail(
        Unsupported("this is an embedding model (use_bidirectional_attention is all); only models "
                    "that generate text are supported"));
  }
  int expert_width = 0;
  if (settings.Flag("enable_moe_block", false)) {
    model_config.experts = settings.Count("num_experts", kMaxWidth);
    model_config.active_experts = settings.Count("top_k_experts", kMaxWidth);
    expert_width =
        settings.Count(settings.Has("moe_intermediate_size") ? "moe_intermediate_size"
                                                             : "expert_intermediate_size",
                       kMaxWidth);
  }
  model_config.layer_input_width = WidthOrNone(settings, "hidden_size_per_layer_input");
  std::vector<LayerConfig>& layers = model_config.layers;
  layers.back().is_local = false;
  const int count = static_cast<int>(layers.size());
  for (int i = 0; i < count; ++i) {
    ReadGemma4Heads(settings, i, count, layers[i]);
    layers[i].expert_width = expert_width;
  }
  FinishGemma4(settings, settings.Number("num_kv_shared_layers", 0), model_config);
  for (LayerConfig& layer : layers) {
    if (layer.kv_layer && settings.Flag("use_double_wide_mlp", false)) layer.ffn_width *= 2;
  }
}

void ReadGemma4Gguf(ConfigReader& settings, ModelConfig& model_config) {
  std::vector<LayerConfig>& layers = model_config.layers;
  const std::vector<int> widths =
      settings.CountPerLayer("feed_forward_length", kMaxWidth, static_cast<int>(layers.size()));
  for (size_t i = 0; i < layers.size(); ++i) {
    layers[i].ffn_width = widths[i];
    if (layers[i].is_local)
      layers[i].head_dim = settings.Count("attention.key_length_swa", kMaxWidth);
  }
  model_config.layer_input_width = WidthOrNone(settings, "embedding_length_per_layer_input");
  FinishGemma4(settings, settings.Number("attention.shared_kv_layers", 0), model_config);
}

// The dense feed-forward and the experts run side by side, each between norms of its own.
void AddGemma4Experts(Binder& binder, const LayerConfig& shape, LayerSpec& layer) {
  const int hidden = binder.spec().hidden;
  BlockSpec& dense = layer.blocks.back();
  layer.parallel_norm = dense.post_norm;
  dense.post_norm =
      binder.Norm(binder.Named("post_ffw_norm_1", "post_feedforward_layernorm_1"), hidden);
  dense.is_parallel = true;

  // Taken first, or an NVFP4 stack would take it for its own scale.
  std::optional<Tensor> scales;
  if (!binder.config().is_gguf() || binder.Has("ffn_down_exps.scale")) {
    scales = binder.TakeFloats(binder.Named("ffn_down_exps.scale", "router.per_expert_scale"), 1,
                               binder.config().experts);
  }
  ExpertsSpec op = binder.BindExperts(shape);
  op.expert_scales = scales;
  op.router_gain = binder.TakeFloats(binder.Named("ffn_gate_inp.scale", "router.scale"), 1, hidden);
  op.router_scale = 1 / std::sqrt(static_cast<float>(hidden));
  layer.blocks.push_back(
      {binder.Norm(binder.Named("pre_ffw_norm_2", "pre_feedforward_layernorm_2"), hidden),
       std::move(op),
       binder.Norm(binder.Named("post_ffw_norm_2", "post_feedforward_layernorm_2"), hidden),
       /*is_parallel=*/true});
}

BlockSpec BindLayerInput(Binder& binder, const LayerConfig& shape) {
  const int hidden = binder.spec().hidden, width = binder.config().layer_input_width;
  return {
      .op = LayerInputSpec{.width = width,
                           .offset = static_cast<int>(binder.spec().layers.size()) * width,
                           .activation = shape.activation,
                           .gate = {binder.Take(binder.Named("inp_gate", "per_layer_input_gate"),
                                                width, hidden)},
                           .down = {binder.Take(binder.Named("proj", "per_layer_projection"),
                                                hidden, width)}},
      .post_norm = binder.Norm(binder.Named("post_norm", "post_per_layer_input_norm"), hidden)};
}

void BindLayerInputTable(Binder& binder) {
  ModelSpec& spec = binder.spec();
  const int width = binder.config().layer_input_width;
  const int64_t all = width * std::ssize(binder.config().layers);
  if (all > kMaxWidth) {
    return binder.table().Fail(
        Unsupported("per-layer embeddings of {} values are over the limit of {}", all, kMaxWidth));
  }
  spec.layer_inputs = {
      width,
      binder.Take(binder.Named("per_layer_token_embd", "model.embed_tokens_per_layer"), spec.vocab,
                  static_cast<int>(all)),
      binder.Take(binder.Named("per_layer_model_proj", "model.per_layer_model_projection"),
                  static_cast<int>(all), spec.hidden),
      binder.Norm(binder.Named("per_layer_proj_norm", "model.per_layer_projection_norm"), width)};
}

void BindGemma4Layers(Binder& binder) {
  const bool has_layer_inputs = binder.config().layer_input_width > 0;
  if (has_layer_inputs) BindLayerInputTable(binder);
  // Only this tensor says which of a global head's pairs do not turn.
  if (binder.config().is_gguf() && !binder.spec().ropes.front().rates.divisors)
    binder.table().Fail(InvalidArgument("tensor 'rope_freqs.weight' is missing"));
  binder.BindLayers([&](const LayerConfig& shape) {
    LayerConfig dense = shape;
    dense.expert_width = 0;
    // A GGUF says so only by leaving the tensor out.
    if (binder.config().is_gguf())
      dense.key_makes_values =
          !shape.is_local && !binder.Has(binder.names().value) && !binder.Has(binder.names().qkv);
    LayerSpec layer = binder.BindLayer(dense);
    std::get<AttentionSpec>(layer.blocks.front().op).normalises_values = true;
    if (shape.expert_width > 0) AddGemma4Experts(binder, shape, layer);
    if (has_layer_inputs) layer.blocks.push_back(BindLayerInput(binder, shape));
    if (const std::string_view role = binder.Named("layer_output_scale", "layer_scalar");
        binder.Has(role)) {
      layer.output_scale = binder.TakeFloats(role, 1, 1);
    }
    return layer;
  });
}

}  // namespace

const FamilyCode kGemma4Code = {ReadGemma4Json, ReadGemma4Gguf, BindGemma4Layers};

}  // namespace plimsoll
