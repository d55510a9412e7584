#include "model/families/sigmoid_mixture.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "model/families/config_rules.h"
#include "model/files/damage.h"

namespace plimsoll {
namespace {

// What a GPU launches in a decode step, for attention, the experts and the shared one.
constexpr int kSigmoidLayerKernels = 9;

// Zero stands for "not set".
int CountOrOne(ConfigReader& settings, std::string_view key, int limit) {
  return settings.Number(key, 0) == 0 ? 1 : settings.Count(key, limit);
}

// What both formats have in common. Each layer has one width by now.
void FinishSigmoidMixture(ConfigReader& settings, double shared_width, ModelConfig& model_config) {
  model_config.routing.is_sigmoid = true;
  model_config.shared_expert_width = static_cast<int>(std::min<double>(shared_width, kMaxWidth));
  model_config.spec.layer_kernels = kSigmoidLayerKernels;
  model_config.may_have_prediction_layer = true;
  const RoutingRule& rule = model_config.routing;
  const int size = model_config.experts / rule.groups;
  if (model_config.experts % rule.groups != 0 || rule.kept_groups > rule.groups ||
      (rule.groups > 1 && size < 2) || rule.kept_groups * size < model_config.active_experts) {
    settings.Fail(InvalidArgument(
        "a token cannot use {} experts from the best {} of {} equal groups of {} experts in all",
        model_config.active_experts, rule.kept_groups, rule.groups, model_config.experts));
  }
}

void BindGlm4Layers(Binder& binder) {
  binder.BindLayers([&](const LayerConfig& shape) {
    AttentionSpec op = binder.BindAttention(shape);
    // GLM-4.5-Air has none.
    if (binder.Has(binder.names().query_norm)) {
      op.query_norm = binder.Norm(binder.names().query_norm, op.head_dim);
      op.key_norm = binder.Norm(binder.names().key_norm, op.head_dim);
    }
    return BindSigmoidMixtureLayer(binder, shape, std::move(op));
  });
}

}  // namespace

void ReadSigmoidMixtureJson(ConfigReader& settings, ModelConfig& model_config) {
  const std::pair<const char*, const char*> usual_values[] = {{"scoring_func", "sigmoid"},
                                                              {"topk_method", "noaux_tc"}};
  for (const auto& [key, usual] : usual_values) {
    if (const std::string value = settings.Text(key, usual); value != usual) {
      settings.Fail(Unsupported("{} '{}' is not supported; {} is", key, Excerpt(value), usual));
    }
  }
  model_config.experts = settings.Count("n_routed_experts", kMaxWidth);
  model_config.active_experts = settings.Count("num_experts_per_tok", kMaxWidth);
  model_config.renormalises_experts = settings.Flag("norm_topk_prob", true);
  model_config.routing = {
      .groups = CountOrOne(settings, "n_group", kMaxExpertGroups),
      .kept_groups = CountOrOne(settings, "topk_group", kMaxExpertGroups),
      .scale = static_cast<float>(settings.Positive("routed_scaling_factor", 1))};

  std::vector<LayerConfig>& layers = model_config.layers;
  const int width = settings.Count("moe_intermediate_size", kMaxWidth);
  const double dense = settings.Number("first_k_dense_replace", 0);
  const std::vector<std::string> types = settings.Texts("mlp_layer_types");
  if (!types.empty() && types.size() < layers.size()) {
    return settings.Fail(InvalidArgument("mlp_layer_types has {} values for {} layers",
                                         types.size(), layers.size()));
  }
  for (int i = 0; i < std::ssize(layers); ++i) {
    if (types.empty() ? i < dense : types[i] != "sparse") continue;
    layers[i].expert_width = width;
    layers[i].ffn_width = 0;
  }
  // Prediction layers are numbered on from the model's. Not every config.json counts them.
  const double extra = std::clamp<double>(settings.Number("num_nextn_predict_layers", 1), 1, 8);
  for (size_t i = 0; i < static_cast<size_t>(extra); ++i) {
    model_config.skipped_prefixes.push_back(fmt::format("model.layers.{}.", layers.size() + i));
  }
  FinishSigmoidMixture(settings, width * settings.Number("n_shared_experts", 1), model_config);
}

void ReadSigmoidMixtureGguf(ConfigReader& settings, ModelConfig& model_config) {
  constexpr int kSigmoid = 2;
  if (const double function = settings.Number("expert_gating_func", kSigmoid);
      function != kSigmoid) {
    settings.Fail(
        Unsupported("expert_gating_func of {} is not supported in a {} model; only {} (sigmoid) is",
                    function, model_config.spec.family, kSigmoid));
  }
  model_config.experts = settings.Count("expert_count", kMaxWidth);
  model_config.active_experts = settings.Count("expert_used_count", kMaxWidth);
  model_config.renormalises_experts = settings.Flag("expert_weights_norm", false);
  const double scale = settings.Number("expert_weights_scale", 0);
  model_config.routing = {
      .groups = CountOrOne(settings, "expert_group_count", kMaxExpertGroups),
      .kept_groups = CountOrOne(settings, "expert_group_used_count", kMaxExpertGroups),
      .scale = scale == 0 ? 1 : static_cast<float>(settings.Positive("expert_weights_scale"))};

  std::vector<LayerConfig>& layers = model_config.layers;
  const double dense = settings.Number("leading_dense_block_count", 0);
  for (int i = 0; i < std::ssize(layers) && i < dense; ++i) {
    layers[i].expert_width = 0;
    layers[i].ffn_width = settings.Count("feed_forward_length", kMaxWidth);
  }
  SetAsidePredictionBlocks(settings, model_config);
  FinishSigmoidMixture(settings,
                       settings.Count("expert_feed_forward_length", kMaxWidth) *
                           settings.Number("expert_shared_count", 0),
                       model_config);
}

LayerSpec BindSigmoidMixtureLayer(Binder& binder, const LayerConfig& shape, Operator attention) {
  const TensorNames& names = binder.names();
  const int hidden = binder.spec().hidden;
  LayerSpec layer;
  layer.blocks.push_back({binder.Norm(names.attention_norm, hidden), std::move(attention)});
  const Tensor norm =
      binder.Norm(binder.Has(names.ffn_norm) ? names.ffn_norm : names.post_attention_norm, hidden);
  if (shape.expert_width == 0) {
    layer.blocks.push_back({norm, binder.BindFeedForward(shape)});
    return layer;
  }
  ExpertsSpec experts = binder.BindExperts(shape);
  experts.choice_bias = binder.TakeFloats(
      binder.Named("exp_probs_b.bias", "mlp.gate.e_score_correction_bias"), 1, experts.count);
  const int shared_width = binder.config().shared_expert_width;
  layer.blocks.push_back({.norm = norm, .op = std::move(experts), .is_parallel = shared_width > 0});
  if (shared_width == 0) return layer;
  const ExpertNames shared{.gate = binder.Named("ffn_gate_shexp", "mlp.shared_experts.gate_proj"),
                           .up = binder.Named("ffn_up_shexp", "mlp.shared_experts.up_proj"),
                           .down = binder.Named("ffn_down_shexp", "mlp.shared_experts.down_proj")};
  layer.blocks.push_back({.norm = norm,
                          .op = binder.BindFeedForward(shared_width, shape.activation, shared),
                          .is_parallel = true});
  return layer;
}

const FamilyCode kGlm4Code = {ReadSigmoidMixtureJson, ReadSigmoidMixtureGguf, BindGlm4Layers};

}  // namespace plimsoll
