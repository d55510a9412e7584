// Qwen3.5 and its successors, and Qwen3-Next: most layers are gated delta nets, and the rest have
// gated attention. Their mixtures have a shared expert.
#include "model/families/qwen35.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/status.h"
#include "model/families/binder.h"
#include "model/families/config_rules.h"
#include "model/files/damage.h"
#include "model/formats/config_reader.h"
#include "model/weights/derived_tensor.h"
#include "model/weights/tensor_origin.h"

namespace plimsoll {
namespace {

constexpr int kDefaultAttentionInterval = 4;
// What a GPU launches in a decode step: for a delta net or gated attention, for a feed-forward, and
// for experts with the gate of the shared one.
constexpr int kMixerKernels = 5, kFeedForwardKernels = 2, kMixtureKernels = 6;

void CheckDeltaNet(ConfigReader& settings, const DeltaNetSpec& sizes) {
  if (sizes.value_heads % sizes.key_heads != 0) {
    settings.Fail(InvalidArgument("{} recurrent value heads cannot share {} key heads evenly",
                                  sizes.value_heads, sizes.key_heads));
  }
  for (const int dim : {sizes.key_dim, sizes.value_dim}) {
    if (dim > 0 && dim % 8 == 0 && dim <= kMaxDeltaHeadDim) continue;
    settings.Fail(Unsupported(
        "recurrent head size {} is not supported; it must be a multiple of 8, at most {}", dim,
        kMaxDeltaHeadDim));
  }
}

// What both formats have in common.
void FinishQwen35(ConfigReader& settings, ModelConfig& model_config) {
  const int interval =
      settings.Count("full_attention_interval", kMaxLayers, kDefaultAttentionInterval);
  for (int i = 0; i < std::ssize(model_config.layers); ++i)
    model_config.layers[i].is_recurrent = (i + 1) % interval != 0;
  model_config.spec.layer_kernels = kMixerKernels + kFeedForwardKernels;
  if (model_config.experts > 0) model_config.spec.layer_kernels += kMixtureKernels;
  model_config.may_have_prediction_layer = true;
  // Ollama's files, and some folders that claim to be of text alone, have the vision tower too.
  model_config.skipped_prefixes.insert(model_config.skipped_prefixes.end(),
                                       {"mtp.", "v.", "mm.", "model.visual."});
}

void ReadQwen35Json(ConfigReader& settings, ModelConfig& model_config) {
  model_config.delta_net = {
      .key_heads = settings.Count("linear_num_key_heads", kMaxHeads, 16),
      .value_heads = settings.Count("linear_num_value_heads", kMaxHeads, 32),
      .key_dim = settings.Count("linear_key_head_dim", kMaxWidth, 128),
      .value_dim = settings.Count("linear_value_head_dim", kMaxWidth, 128),
      .taps = settings.Count("linear_conv_kernel_dim", kMaxConvolutionTaps, 4)};
  CheckDeltaNet(settings, model_config.delta_net);
  if (model_config.layers.front().activation != Activation::kSilu) {
    settings.Fail(
        Unsupported("a {} model must have the activation silu", model_config.spec.family));
  }
  if (model_config.experts > 0) {
    model_config.shared_expert_width =
        settings.Count("shared_expert_intermediate_size", kMaxWidth, 512);
  }
  const std::string gate = settings.Text("output_gate_type", "silu");
  model_config.delta_net.has_sigmoid_gate = gate == "sigmoid" && model_config.family->streams;
  if (gate != "silu" && gate != "swish" && !model_config.delta_net.has_sigmoid_gate) {
    settings.Fail(Unsupported("output_gate_type '{}' is not supported; silu is", Excerpt(gate)));
  }
  FinishQwen35(settings, model_config);
  const std::vector<std::string> types = settings.Texts("layer_types");
  if (!types.empty() && types.size() != model_config.layers.size()) {
    return settings.Fail(InvalidArgument("layer_types has {} values for {} layers", types.size(),
                                         model_config.layers.size()));
  }
  for (size_t i = 0; i < types.size(); ++i) {
    model_config.layers[i].is_recurrent = types[i] == "linear_attention";
    if (model_config.layers[i].is_recurrent || types[i] == "full_attention") continue;
    if (types[i] == "indexed_attention" && model_config.family->streams) continue;
    settings.Fail(
        Unsupported("layer type '{}' is not supported; full_attention and linear_attention are",
                    Excerpt(types[i])));
  }
}

void ReadQwen35Gguf(ConfigReader& settings, ModelConfig& model_config) {
  DeltaNetSpec& sizes = model_config.delta_net;
  sizes.key_heads = settings.Count("ssm.group_count", kMaxHeads);
  sizes.value_heads = settings.Count("ssm.time_step_rank", kMaxHeads);
  sizes.key_dim = settings.Count("ssm.state_size", kMaxWidth);
  sizes.value_dim = settings.Count("ssm.inner_size", kMaxWidth) / sizes.value_heads;
  sizes.taps = settings.Count("ssm.conv_kernel", kMaxConvolutionTaps);
  sizes.is_tiled =
      model_config.family->tiles_value_heads && settings.Flag("ssm.v_head_reordered", true);
  CheckDeltaNet(settings, sizes);
  if (model_config.experts > 0) {
    model_config.shared_expert_width =
        settings.Count("expert_shared_feed_forward_length", kMaxWidth);
  }

  SetAsidePredictionBlocks(settings, model_config);
  std::vector<LayerConfig>& layers = model_config.layers;
  FinishQwen35(settings, model_config);
  const std::vector<double> flags = settings.Numbers("attention.recurrent_layers");
  if (!flags.empty() && flags.size() < layers.size()) {
    return settings.Fail(InvalidArgument("attention.recurrent_layers has {} values for {} layers",
                                         flags.size(), layers.size()));
  }
  for (size_t i = 0; i < layers.size() && !flags.empty(); ++i)
    layers[i].is_recurrent = flags[i] != 0;
}

// Cuts a matrix into parts with these numbers of rows. With several `groups`, the matrix holds the
// first group's share of every part, then the second group's, and so on.
std::vector<Tensor> SplitRows(const Tensor& whole, const std::vector<int>& sizes, int groups = 1) {
  std::vector<Tensor> parts;
  Range rows;
  for (const int size : sizes) {
    rows = {rows.end, rows.end + size / groups};
    parts.push_back(groups == 1 ? RowsOf(whole, rows)
                                : InterleavedRowsOf(whole, rows, std::max(1, whole.rows / groups)));
  }
  return parts;
}

// Projections that files store apart, or merged in one of two ways.
struct MergedRoles {
  std::string_view first, last;  // If apart. `last` is the last part, and `first` all the others.
  std::string_view stacked;      // One part after another.
  std::string_view interleaved;  // By key head, as in Qwen3-Next.
};

std::vector<Tensor> BindParts(Binder& binder, const MergedRoles& roles, std::vector<int> sizes) {
  const int hidden = binder.spec().hidden;
  const int rows = std::accumulate(sizes.begin(), sizes.end(), 0);
  const std::pair<std::string_view, int> merged[] = {
      {roles.stacked, 1}, {roles.interleaved, binder.config().delta_net.key_heads}};
  for (const auto& [role, groups] : merged) {
    if (!binder.Has(role)) continue;
    std::vector<Tensor> parts = SplitRows(binder.Take(role, rows, hidden), sizes, groups);
    binder.Adapt(roles.first, std::span(parts).first(parts.size() - 1));
    binder.Adapt(roles.last, std::span(parts).last(1));
    return parts;
  }
  const int last_rows = sizes.back();
  sizes.pop_back();
  std::vector<Tensor> parts = SplitRows(binder.Take(roles.first, rows - last_rows, hidden), sizes);
  parts.push_back(binder.Take(roles.last, last_rows, hidden));
  return parts;
}

void BindQwen35Layers(Binder& binder) {
  binder.BindLayers([&](const LayerConfig& shape) {
    const int hidden = binder.spec().hidden;
    LayerSpec layer;
    layer.blocks.push_back(
        {binder.Norm(binder.names().attention_norm, hidden),
         shape.is_recurrent ? Operator(BindDeltaNet(binder)) : BindGatedAttention(binder, shape)});
    const Tensor norm = binder.Norm(binder.names().post_attention_norm, hidden);
    if (shape.expert_width == 0) {
      layer.blocks.push_back({norm, binder.BindFeedForward(shape)});
    } else {
      layer.blocks.push_back({.norm = norm, .op = binder.BindExperts(shape), .is_parallel = true});
      layer.blocks.push_back({.norm = norm, .op = BindSharedExpert(binder), .is_parallel = true});
    }
    return layer;
  });
}

}  // namespace

DeltaNetSpec BindDeltaNet(Binder& binder) {
  DeltaNetSpec op = binder.config().delta_net;
  const int keys = op.key_heads * op.key_dim, values = op.value_heads * op.value_dim;
  const std::vector<Tensor> inputs =
      BindParts(binder,
                {binder.Named("attn_qkv", "linear_attn.in_proj_qkv"),
                 binder.Named("attn_gate", "linear_attn.in_proj_z"), "attn_qkv_gate",
                 binder.Named("ssm_in", "linear_attn.in_proj_qkvz")},
                {keys, keys, values, values});
  op.query.weight = inputs[0];
  op.key.weight = inputs[1];
  op.value.weight = inputs[2];
  op.gate.weight = inputs[3];
  const std::vector<Tensor> scalars =
      BindParts(binder,
                {binder.Named("ssm_beta", "linear_attn.in_proj_b"),
                 binder.Named("ssm_alpha", "linear_attn.in_proj_a"), "ssm_beta_alpha",
                 binder.Named("ssm_ba", "linear_attn.in_proj_ba")},
                {op.value_heads, op.value_heads});
  op.strength = scalars[0];
  op.decay = scalars[1];
  const std::vector<Tensor> filters =
      SplitRows(binder.TakeFloats(binder.Named("ssm_conv1d", "linear_attn.conv1d"),
                                  2 * keys + values, op.taps),
                {keys, keys, values});
  op.query_filter = filters[0];
  op.key_filter = filters[1];
  op.value_filter = filters[2];
  op.decay_rates = binder.TakeFloats(binder.Named("ssm_a", "linear_attn.A_log"), 1, op.value_heads);
  if (!binder.config().is_gguf()) op.decay_rates = NegatedExp(op.decay_rates);
  op.decay_biases =
      binder.TakeFloats(binder.Named("ssm_dt.bias", "linear_attn.dt_bias"), 1, op.value_heads);
  // Safetensors store this gain as it is, unlike the others, from which 1 has been subtracted.
  op.result_norm = binder.TakeFloats(binder.Named("ssm_norm", "linear_attn.norm"), 1, op.value_dim);
  op.output.weight =
      binder.Take(binder.Named("ssm_out", "linear_attn.out_proj"), binder.spec().hidden, values);
  return op;
}

// The query projection has each head's query and then its gate.
AttentionSpec BindGatedAttention(Binder& binder, const LayerConfig& shape) {
  AttentionSpec op = binder.BindAttention(shape, /*query_parts=*/2);
  const auto part = [both = op.query, dim = op.head_dim](int index) {
    const Range rows{index * dim, (index + 1) * dim};
    Projection projection{InterleavedRowsOf(both.weight, rows, 2 * dim)};
    if (both.bias)
      projection.bias = Transposed(InterleavedRowsOf(Transposed(*both.bias), rows, 2 * dim));
    return projection;
  };
  op.query = part(0);
  op.gate = part(1);
  return op;
}

FeedForwardSpec BindSharedExpert(Binder& binder) {
  FeedForwardSpec op = binder.BindFeedForward(
      binder.config().shared_expert_width, Activation::kSilu,
      {.gate = binder.Named("ffn_gate_shexp", "mlp.shared_expert.gate_proj"),
       .up = binder.Named("ffn_up_shexp", "mlp.shared_expert.up_proj"),
       .down = binder.Named("ffn_down_shexp", "mlp.shared_expert.down_proj")});
  op.output_gate = binder.Take(binder.Named("ffn_gate_inp_shexp", "mlp.shared_expert_gate"), 1,
                               binder.spec().hidden);
  if (op.down.bias)
    binder.table().Fail(Unsupported("a shared expert with a bias is not supported"));
  return op;
}

const FamilyCode kQwen35Code = {ReadQwen35Json, ReadQwen35Gguf, BindQwen35Layers};

}  // namespace plimsoll
