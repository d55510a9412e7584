// The settings among a GGUF's keys.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/status.h"
#include "model/families/config_rules.h"
#include "model/families/model_config.h"
#include "model/families/rope.h"
#include "model/files/damage.h"
#include "model/formats/config_reader.h"

namespace plimsoll {
namespace {

constexpr char kPattern[] = "attention.sliding_window_pattern";

// general.file_type, for the mixes that can consist of supported tensor types alone.
constexpr std::pair<int64_t, std::string_view> kMixNames[] = {
    {10, "Q2_K"},    {11, "Q3_K_S"}, {12, "Q3_K_M"},  {13, "Q3_K_L"}, {14, "Q4_K_S"},
    {15, "Q4_K_M"},  {16, "Q5_K_S"}, {17, "Q5_K_M"},  {18, "Q6_K"},   {21, "Q2_K_S"},
    {25, "IQ4_NL"},  {30, "IQ4_XS"}, {19, "IQ2_XXS"}, {20, "IQ2_XS"}, {22, "IQ3_XS"},
    {23, "IQ3_XXS"}, {24, "IQ1_S"},  {26, "IQ3_S"},   {27, "IQ3_M"},  {28, "IQ2_S"},
    {29, "IQ2_M"},   {31, "IQ1_M"},  {38, "MXFP4"},   {39, "NVFP4"}};

absl::StatusOr<const Family*> FindGgufFamily(const Metadata& metadata) {
  ConfigReader settings(metadata);
  const std::string architecture = settings.Text("general.architecture");
  const double experts = settings.Number(architecture + ".expert_count", 0);
  RETURN_IF_ERROR(settings.status());
  if (architecture == "clip") {
    return Unsupported("this is a vision projector (mmproj); name the model published beside it");
  }
  std::vector<std::string_view> known;
  const Family* namesake = nullptr;
  for (const Family& family : kFamilies) {
    known.push_back(family.architecture);
    if (family.architecture != architecture) continue;
    if (family.experts == (experts > 0)) return &family;
    namesake = &family;
  }
  if (namesake == nullptr) return UnsupportedArchitecture(architecture, known);
  if (namesake->experts) return namesake;  // Whose count is then reported as missing.
  return Unsupported("a mixture of {} experts is not supported; only dense {} models are", experts,
                     architecture);
}

void RefuseOptions(ConfigReader& settings, const ModelConfig& model_config) {
  if (const double scale = settings.Number("attention.temperature_scale", 0); scale != 0) {
    settings.Fail(
        Unsupported("attention.temperature_scale of {} is not supported; only 0 is", scale));
  }
  if (!settings.Flag("attention.causal", true)) {
    settings.Fail(
        Unsupported("this is an embedding model (attention.causal is false); only models "
                    "that generate text are supported"));
  }
  const int head_dim = model_config.layers.front().head_dim;
  if (!model_config.family->latent_attention &&
      settings.Count("attention.value_length", kMaxWidth, head_dim) != head_dim) {
    settings.Fail(Unsupported("attention.value_length must equal attention.key_length"));
  }
}

std::vector<LayerConfig> ReadGgufLayers(ConfigReader& settings, const Family& family, int hidden) {
  const int count = settings.Count("block_count", kMaxLayers);
  const std::vector<int> heads = settings.CountPerLayer("attention.head_count", kMaxHeads, count);
  const std::vector<int> kv_heads =
      settings.Has("attention.head_count_kv")
          ? settings.CountPerLayer("attention.head_count_kv", kMaxHeads, count)
          : heads;
  const bool has_expert_width = family.experts && settings.Has("expert_feed_forward_length");
  const std::vector<int> widths = settings.CountPerLayer(
      has_expert_width ? "expert_feed_forward_length" : "feed_forward_length", kMaxWidth, count);

  LayerConfig layer{.activation = family.gguf_activation};
  const int share_of_hidden = hidden / heads.front();
  layer.head_dim = settings.Count("attention.key_length", kMaxWidth, share_of_hidden);
  if (const double scale = settings.Number("attention.scale", 0); scale > 0) {
    layer.query_scale = static_cast<float>(scale);
  } else if (count == family.gguf_layers_scaled_by_hidden && share_of_hidden > 0) {
    layer.query_scale = 1 / std::sqrt(static_cast<float>(share_of_hidden));
  }
  std::vector<LayerConfig> layers(count, layer);
  for (int i = 0; i < count; ++i) {
    layers[i].heads = heads[i];
    layers[i].kv_heads = kv_heads[i];
    (family.experts ? layers[i].expert_width : layers[i].ffn_width) = widths[i];
  }
  return layers;
}

void AddGgufExperts(ConfigReader& settings, ModelConfig& model_config) {
  constexpr int kSoftmax = 1;
  model_config.experts = settings.Count("expert_count", kMaxWidth);
  model_config.active_experts = settings.Count("expert_used_count", kMaxWidth);
  model_config.renormalises_experts = settings.Flag("expert_weights_norm", true);
  // Zero stands for "not set" in each.
  const std::pair<const char*, double> usual_values[] = {
      {"expert_shared_count", model_config.family->shared_expert ? 1 : 0},
      {"expert_gating_func", kSoftmax},
      {"expert_weights_scale", 1}};
  for (const auto& [key, usual] : usual_values) {
    if (const double value = settings.Number(key, 0); value != 0 && value != usual) {
      settings.Fail(Unsupported("{} of {} is not supported; only {} is", key, value, usual));
    }
  }
}

void AddGgufWindows(ConfigReader& settings, ModelConfig& model_config) {
  if (settings.Number("attention.sliding_window", 0) == 0) return;
  const int window = settings.Count("attention.sliding_window", kMaxContext);
  const int layers = static_cast<int>(model_config.layers.size());
  const WindowRule rule = model_config.family->windows;
  std::vector<bool> marked(layers, true);
  if (settings.HasNumbers(kPattern)) {
    const std::vector<double> flags = settings.Numbers(kPattern);
    if (std::ssize(flags) != layers) {
      settings.Fail(
          InvalidArgument("{} has {} values for {} layers", kPattern, flags.size(), layers));
      return;
    }
    for (int i = 0; i < layers; ++i) marked[i] = flags[i] != 0;
  } else if (settings.Has(kPattern) || rule == WindowRule::kPattern) {
    marked = WindowPattern(
        layers, settings.Count(kPattern, kMaxLayers, model_config.family->window_period));
  }
  SetWindows(window, marked, model_config);
}

}  // namespace

absl::StatusOr<ModelConfig> ConfigFromGguf(const Metadata& metadata) {
  ModelConfig model_config{.names = &kGgufNames};
  const std::string type = ConfigReader(metadata).Text("general.type", "");
  if (type == "adapter") {
    return Unsupported("this is a LoRA adapter; give it with --lora, and its base model as MODEL");
  }
  if (type == "imatrix") {
    return Unsupported("this is an importance matrix; name the model published beside it");
  }
  ASSIGN_OR_RETURN(model_config.family, FindGgufFamily(metadata));
  const Family& family = *model_config.family;
  // Ollama keeps the vision tower in the same file.
  model_config.is_multimodal =
      std::ranges::count(kMultimodalTypes, family.architecture, &MultimodalType::model_type) > 0;
  ModelSpec& spec = model_config.spec;
  spec.family = family.name;
  if (const auto* name = metadata.Find<std::string>("general.name")) spec.name = Excerpt(*name);
  const auto* file_type = metadata.Find<int64_t>("general.file_type");
  for (const auto& [id, name] : kMixNames) {
    if (file_type != nullptr && *file_type == id) spec.quantisation = name;
  }

  ConfigReader settings(metadata, fmt::format("{}.", family.architecture));
  spec.hidden = settings.Count("embedding_length", kMaxWidth);
  spec.trained_context = settings.Count("context_length", kMaxContext);
  spec.norm_epsilon = static_cast<float>(settings.Number("attention.layer_norm_rms_epsilon"));
  model_config.layers = ReadGgufLayers(settings, family, spec.hidden);
  if (family.experts && !family.sigmoid_routing) AddGgufExperts(settings, model_config);
  ReadSoftCapping(settings, spec);
  RefuseOptions(settings, model_config);
  AddGgufWindows(settings, model_config);
  if (family.code != nullptr) family.code->read_gguf(settings, model_config);
  RETURN_IF_ERROR(settings.status());
  RETURN_IF_ERROR(CheckShapes(model_config));
  RETURN_IF_ERROR(AddRopesFromGguf(metadata, model_config));
  if (family.windows == WindowRule::kLaterIfOn && !settings.Has(kPattern) &&
      model_config.window > 0 && model_config.window < spec.trained_context) {
    return Unsupported(
        "the file has a sliding window of {} but no {} to say which layers keep to it; use the "
        "model's Hugging Face folder",
        model_config.window, kPattern);
  }
  return model_config;
}

}  // namespace plimsoll
