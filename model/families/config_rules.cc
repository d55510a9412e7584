#include "model/families/config_rules.h"

#include <algorithm>

#include "base/status.h"
#include "fmt/format.h"
#include "model/files/damage.h"

namespace plimsoll {
namespace {

absl::Status CheckLayer(const LayerConfig& layer, const ModelConfig& model_config) {
  if (layer.heads % layer.kv_heads != 0) {
    return InvalidArgument("{} heads cannot share {} KV heads evenly", layer.heads, layer.kv_heads);
  }
  if (layer.head_dim % 8 != 0 || layer.head_dim > kMaxHeadDim) {
    return Unsupported("head size {} is not supported; it must be a multiple of 8, at most {}",
                       layer.head_dim, kMaxHeadDim);
  }
  for (const int width : {layer.ffn_width, layer.expert_width, model_config.shared_expert_width,
                          model_config.layer_input_width}) {
    if (width % 8 == 0) continue;
    return Unsupported("feed-forward width {} is not supported; it must be a multiple of 8", width);
  }
  if (layer.expert_width == 0) return absl::OkStatus();
  const int experts = model_config.experts;
  const int active = model_config.active_experts;
  if (active > experts)
    return InvalidArgument("a token cannot use {} of {} experts", active, experts);
  if (experts > kMaxExperts || active > kMaxActiveExperts) {
    return Unsupported("using {} of {} experts is not supported; the limits are {} and {}", active,
                       experts, kMaxActiveExperts, kMaxExperts);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status UnsupportedArchitecture(std::string_view name, std::vector<std::string_view> known) {
  std::ranges::sort(known);
  known.erase(std::unique(known.begin(), known.end()), known.end());
  return Unsupported("architecture '{}' is not supported; the supported ones are {}", Excerpt(name),
                     fmt::join(known, ", "));
}

void ReadSoftCapping(ConfigReader& settings, ModelSpec& spec) {
  spec.logit_cap = static_cast<float>(settings.Number("final_logit_softcapping", 0));
  if (const double cap = settings.Number("attn_logit_softcapping", 0); cap != 0) {
    settings.Fail(Unsupported(
        "attn_logit_softcapping of {} is not supported; only the logits may have a soft cap", cap));
  }
}

absl::Status CheckShapes(const ModelConfig& model_config) {
  const ModelSpec& spec = model_config.spec;
  if (spec.hidden % 8 != 0) {
    return Unsupported("hidden size {} is not supported; it must be a multiple of 8", spec.hidden);
  }
  for (const LayerConfig& layer : model_config.layers) {
    RETURN_IF_ERROR(CheckLayer(layer, model_config));
  }
  return absl::OkStatus();
}

void SetAsidePredictionBlocks(ConfigReader& settings, ModelConfig& model_config) {
  std::vector<LayerConfig>& layers = model_config.layers;
  const double extra = settings.Number("nextn_predict_layers", 0);
  if (extra >= static_cast<double>(layers.size())) {
    return settings.Fail(
        Unsupported("this file has only layers for predicting further tokens (MTP); name the model "
                    "published beside it, and give this file to --draft"));
  }
  for (int i = 0; i < static_cast<int>(extra); ++i) {
    layers.pop_back();
    model_config.skipped_prefixes.push_back(fmt::format("blk.{}.", layers.size()));
  }
}

void SetWindows(int window, const std::vector<bool>& marked, ModelConfig& model_config) {
  model_config.window = window;
  for (size_t i = 0; i < model_config.layers.size(); ++i)
    model_config.layers[i].is_local = marked[i];
}

std::vector<bool> WindowPattern(int layers, int period) {
  std::vector<bool> marked(layers);
  for (int i = 0; i < layers; ++i) marked[i] = (i + 1) % period != 0;
  return marked;
}

}  // namespace plimsoll
