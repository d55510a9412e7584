// The settings in a Hugging Face folder's config.json.
#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/match.h"
#include "base/status.h"
#include "model/families/config_rules.h"
#include "model/families/model_config.h"
#include "model/families/rope.h"
#include "model/files/damage.h"
#include "model/formats/config_reader.h"
#include "model/formats/json.h"

namespace plimsoll {
namespace {

constexpr int kDefaultContext = 2048;

constexpr std::pair<std::string_view, Activation> kActivations[] = {
    {"silu", Activation::kSilu},
    {"swish", Activation::kSilu},
    {"gelu_pytorch_tanh", Activation::kGeluTanh},
    {"gelu_new", Activation::kGeluTanh}};

absl::StatusOr<const Family*> FindFamily(std::string_view model_type) {
  std::vector<std::string_view> known;
  for (const Family& family : kFamilies) {
    if (family.model_type == model_type) return &family;
    known.push_back(family.model_type);
  }
  for (const MultimodalType& type : kMultimodalTypes) known.push_back(type.model_type);
  return UnsupportedArchitecture(model_type, known);
}

// The text model's own keys, with its family's defaults.
absl::StatusOr<Metadata> TextConfig(const Metadata& config, const ModelConfig& model_config) {
  const std::string_view prefix = model_config.is_multimodal ? "text_config." : "";
  ASSIGN_OR_RETURN(Metadata text, FlattenJson("defaults", model_config.family->config_defaults));
  // A model's own RoPE settings replace the default ones as a whole.
  if (const ConfigReader own(config, std::string(prefix));
      own.HasSection("rope_parameters") || own.HasSection("rope_scaling")) {
    std::erase_if(text.values,
                  [](const auto& entry) { return entry.first.starts_with("rope_parameters."); });
  }
  for (const auto& [key, value] : config.values) {
    if (key.starts_with(prefix)) text.values[key.substr(prefix.size())] = value;
  }
  return text;
}

void RefuseOtherTasks(ConfigReader& settings, bool is_multimodal) {
  // Such as Qwen3Model: a decoder without its head, which gives embeddings.
  std::string decoder = settings.Text("model_type", "") + "model";
  std::erase(decoder, '_');
  for (const std::string& name : settings.Texts("architectures")) {
    if (name.ends_with("ForCausalLM") || absl::EqualsIgnoreCase(name, decoder)) continue;
    if (is_multimodal && name.ends_with("ForConditionalGeneration")) continue;
    settings.Fail(Unsupported(
        "{} is not supported; only models that generate text (...ForCausalLM) are", Excerpt(name)));
  }
}

Activation ReadActivation(ConfigReader& settings) {
  const std::string name = settings.Text("hidden_activation", settings.Text("hidden_act", "silu"));
  for (const auto& [known, activation] : kActivations) {
    if (known == name) return activation;
  }
  settings.Fail(Unsupported("activation '{}' is not supported; silu and gelu_pytorch_tanh are",
                            Excerpt(name)));
  return Activation::kSilu;
}

std::vector<LayerConfig> ReadLayers(ConfigReader& settings, int hidden) {
  LayerConfig layer;
  layer.heads = settings.Count("num_attention_heads", kMaxHeads);
  layer.kv_heads = settings.Count("num_key_value_heads", kMaxHeads, layer.heads);
  layer.head_dim = settings.Count("head_dim", kMaxWidth, hidden / layer.heads);
  layer.ffn_width = settings.Count("intermediate_size", kMaxWidth);
  layer.activation = ReadActivation(settings);
  if (settings.Has("query_pre_attn_scalar")) {
    layer.query_scale =
        static_cast<float>(1 / std::sqrt(settings.Positive("query_pre_attn_scalar")));
  }
  std::vector<LayerConfig> layers(settings.Count("num_hidden_layers", kMaxLayers), layer);
  return layers;
}

void AddExperts(ConfigReader& settings, ModelConfig& model_config) {
  model_config.experts = settings.Count(
      settings.Has("num_local_experts") ? "num_local_experts" : "num_experts", kMaxWidth);
  model_config.active_experts = settings.Count("num_experts_per_tok", kMaxWidth);
  model_config.renormalises_experts = settings.Flag("norm_topk_prob", false);
  const int step = settings.Count("decoder_sparse_step", kMaxLayers, 1);
  const std::vector<double> dense = settings.Numbers("mlp_only_layers");
  for (int i = 0; i < std::ssize(model_config.layers); ++i) {
    if ((i + 1) % step != 0 || std::ranges::count(dense, i) > 0) continue;
    LayerConfig& layer = model_config.layers[i];
    layer.expert_width =
        settings.Count("moe_intermediate_size", kMaxWidth, std::exchange(layer.ffn_width, 0));
  }
}

std::vector<bool> ListedWindows(ConfigReader& settings, int layers) {
  const std::vector<std::string> types = settings.Texts("layer_types");
  std::vector<bool> marked(layers);
  // A model that was made deeper by merging may keep its old list, which is harmless without
  // windows.
  if (std::ranges::count(types, "full_attention") == std::ssize(types)) return marked;
  if (std::ssize(types) < layers) {
    settings.Fail(InvalidArgument("layer_types has {} values for {} layers", types.size(), layers));
    return marked;
  }
  for (int i = 0; i < layers; ++i) {
    marked[i] = types[i] == "sliding_attention";
    if (!marked[i] && types[i] != "full_attention") {
      settings.Fail(
          Unsupported("layer type '{}' is not supported; full_attention and sliding_attention are",
                      Excerpt(types[i])));
    }
  }
  return marked;
}

std::vector<bool> WindowedLayers(ConfigReader& settings, const Family& family, int layers) {
  const WindowRule rule = family.windows;
  if (settings.Has("layer_types")) return ListedWindows(settings, layers);
  if (rule == WindowRule::kPattern) {
    return WindowPattern(
        layers, settings.Count("sliding_window_pattern", kMaxLayers, family.window_period));
  }
  const double first = rule == WindowRule::kLaterIfOn ? settings.Number("max_window_layers", 0) : 0;
  std::vector<bool> marked(layers);
  for (int i = 0; i < layers; ++i) marked[i] = rule != WindowRule::kNone && i >= first;
  return marked;
}

void AddWindows(ConfigReader& settings, ModelConfig& model_config) {
  const WindowRule rule = model_config.family->windows;
  if (rule == WindowRule::kOtherLayerTypes) return;
  const bool has_switch = rule == WindowRule::kAllIfOn || rule == WindowRule::kLaterIfOn;
  const bool is_on = !has_switch || settings.Flag("use_sliding_window", false);
  const double window = is_on ? settings.Number("sliding_window", 0) : 0;
  SetWindows(
      static_cast<int>(std::min<double>(window, kMaxContext)),
      WindowedLayers(settings, *model_config.family, static_cast<int>(model_config.layers.size())),
      model_config);
}

absl::Status ReadTextModel(const Metadata& config, ModelConfig& model_config) {
  ConfigReader settings(config);
  ModelSpec& spec = model_config.spec;
  spec.family = model_config.family->name;
  spec.hidden = settings.Count("hidden_size", kMaxWidth);
  spec.trained_context = settings.Count("max_position_embeddings", kMaxContext, kDefaultContext);
  spec.norm_epsilon = static_cast<float>(settings.Number("rms_norm_eps", 1e-6));
  model_config.layers = ReadLayers(settings, spec.hidden);
  model_config.may_tie_head |= settings.Flag("tie_word_embeddings", false);
  model_config.has_ffn_biases = settings.Flag("mlp_bias", false);
  if (model_config.family->experts && !model_config.family->sigmoid_routing)
    AddExperts(settings, model_config);
  ReadSoftCapping(settings, spec);
  AddWindows(settings, model_config);
  if (const FamilyCode* code = model_config.family->code) {
    code->read_json(settings, model_config);
  } else if (settings.Flag("use_bidirectional_attention", false)) {
    settings.Fail(
        Unsupported("this is an embedding model (use_bidirectional_attention is true); only "
                    "models that generate text are supported"));
  }
  RETURN_IF_ERROR(settings.status());
  RETURN_IF_ERROR(CheckShapes(model_config));
  return AddRopesFromConfig(config, model_config);
}

}  // namespace

absl::StatusOr<ModelConfig> ConfigFromJson(const Metadata& config) {
  ConfigReader settings(config);
  ModelConfig model_config{.names = &kSafetensorsNames};
  std::string model_type = settings.Text("model_type");
  const auto* multimodal =
      std::ranges::find(kMultimodalTypes, model_type, &MultimodalType::model_type);
  model_config.is_multimodal = multimodal != std::end(kMultimodalTypes);
  if (model_config.is_multimodal) {
    model_type =
        settings.Text("text_config.model_type", std::string(multimodal->default_text_type));
  }
  model_config.may_tie_head = settings.Flag("tie_word_embeddings", model_config.is_multimodal);
  RETURN_IF_ERROR(settings.status());
  ASSIGN_OR_RETURN(model_config.family, FindFamily(model_type));
  model_config.norms_lack_one = model_config.family->norms_lack_one;
  RefuseOtherTasks(settings, model_config.is_multimodal);
  RETURN_IF_ERROR(settings.status());

  for (const char* section :
       {"text_config.quantization_config", "quantization_config", "quantization"}) {
    if (!settings.HasSection(section)) continue;
    ASSIGN_OR_RETURN(model_config.quantization,
                     ReadQuantization(config, fmt::format("{}.", section)));
  }
  ASSIGN_OR_RETURN(const Metadata text, TextConfig(config, model_config));
  RETURN_IF_ERROR(ReadTextModel(text, model_config));
  return model_config;
}

}  // namespace plimsoll
