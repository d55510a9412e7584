#include "model/outline.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/status.h"
#include "fmt/format.h"
#include "model/damage.h"
#include "model/settings.h"

namespace plimsoll {
namespace {

constexpr int kMaxLayers = 1024;
constexpr int kMaxHeads = 1024;
constexpr int kMaxWidth = 1 << 20;
constexpr int kMaxContext = 1 << 27;
constexpr int kMaxHeadDim = 256;
constexpr double kDefaultRopeBase = 10'000;

// general.file_type, for the mixes that can consist of supported tensor types alone.
constexpr std::pair<int64_t, std::string_view> kMixNames[] = {
    {14, "Q4_K_S"}, {15, "Q4_K_M"}, {16, "Q5_K_S"}, {17, "Q5_K_M"}, {18, "Q6_K"}};

absl::StatusOr<Outline> StartOutline(Settings settings, std::string_view family_key,
                                     const TensorNames& names) {
  const std::string name = settings.Text(family_key);
  RETURN_IF_ERROR(settings.status());
  std::vector<std::string_view> known;
  for (const Family& family : kFamilies) {
    if (family.name == name) {
      return Outline{.spec = {.family = name}, .family = &family, .names = &names};
    }
    known.push_back(family.name);
  }
  return Unsupported("architecture '{}' is not supported; the supported ones are {}", Excerpt(name),
                     fmt::join(known, ", "));
}

absl::Status CheckShapes(const ModelSpec& spec) {
  if (spec.hidden % 8 != 0) {
    return Unsupported("hidden size {} is not supported; it must be a multiple of 8", spec.hidden);
  }
  for (const LayerSpec& layer : spec.layers) {
    if (layer.heads % layer.kv_heads != 0) {
      return InvalidArgument("{} heads cannot share {} KV heads evenly", layer.heads,
                             layer.kv_heads);
    }
    if (layer.head_dim % 8 != 0 || layer.head_dim > kMaxHeadDim) {
      return Unsupported("head size {} is not supported; it must be a multiple of 8, at most {}",
                         layer.head_dim, kMaxHeadDim);
    }
    if (layer.ffn_width % 8 != 0) {
      return Unsupported("feed-forward width {} is not supported; it must be a multiple of 8",
                         layer.ffn_width);
    }
  }
  return absl::OkStatus();
}

absl::Status UnsupportedScaling(std::string_view type) {
  return Unsupported(
      "RoPE scaling '{}' is not supported; the supported kinds are linear and llama3",
      Excerpt(type));
}

absl::Status UnsupportedWindow() {
  return Unsupported("sliding-window attention is not supported; only full attention is");
}

std::vector<float> Frequencies(int dims, double base, double slowdown) {
  std::vector<float> frequencies(dims / 2);
  for (int i = 0; i < dims / 2; ++i) {
    frequencies[i] = static_cast<float>(std::pow(base, -2.0 * i / dims) / slowdown);
  }
  return frequencies;
}

// Pairs that turn rarely within the original context are slowed by the whole factor, those that
// turn often are left alone, and those between are blended.
void ApplyLlama3Scaling(Settings& rope, int context, std::vector<float>& frequencies) {
  const double factor = rope.Positive("factor");
  const double low = rope.Positive("low_freq_factor");
  const double high = rope.Positive("high_freq_factor");
  const int original = rope.Count("original_max_position_embeddings", kMaxContext, context);
  for (float& frequency : frequencies) {
    const double turns = original * static_cast<double>(frequency) / (2 * std::numbers::pi);
    const double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
    frequency = static_cast<float>(frequency * (kept + (1 - kept) / factor));
  }
}

RopeSpec RopeFromGguf(Settings& settings, const Family& family, int head_dim) {
  const int dims = settings.Count("rope.dimension_count", head_dim, head_dim);
  if (dims % 2 != 0)
    settings.Fail(InvalidArgument("rope.dimension_count is {}, which is odd", dims));
  const std::string type = settings.Text("rope.scaling.type", "linear");
  if (type != "linear" && type != "none") settings.Fail(UnsupportedScaling(type));
  if (settings.Number("rope.scaling.attn_factor", 1) != 1) {
    settings.Fail(Unsupported("a rope.scaling.attn_factor other than 1 is not supported"));
  }
  const double factor =
      settings.Number("rope.scaling.factor", settings.Number("rope.scale_linear", 0));
  return {.pairs = family.gguf_rope_pairs,
          .rates = {.frequencies =
                        Frequencies(dims, settings.Positive("rope.freq_base", kDefaultRopeBase),
                                    type == "none" || factor == 0 ? 1 : factor)}};
}

bool HasSection(const Metadata& config, std::string_view prefix) {
  const auto next = config.values.lower_bound(prefix);
  return next != config.values.end() && next->first.starts_with(prefix);
}

// `transformers` 5 writes rope_parameters; earlier versions wrote rope_theta and rope_scaling.
RopeSpec RopeFromConfig(const Metadata& config, Settings& settings, const ModelSpec& spec) {
  Settings current(config, "rope_parameters.");
  Settings rope(config, HasSection(config, "rope_scaling.") ? "rope_scaling." : "rope_parameters.");
  const double base = rope.Positive(
      "rope_theta",
      current.Positive("rope_theta", settings.Positive("rope_theta", kDefaultRopeBase)));
  if (rope.Number("partial_rotary_factor", settings.Number("partial_rotary_factor", 1)) != 1) {
    settings.Fail(Unsupported("a partial_rotary_factor other than 1 is not supported"));
  }
  const std::string type = rope.Text("rope_type", rope.Text("type", "default"));
  std::vector<float> frequencies = Frequencies(spec.layers.front().head_dim, base,
                                               type == "linear" ? rope.Positive("factor") : 1);
  if (type == "llama3") {
    ApplyLlama3Scaling(rope, spec.trained_context, frequencies);
  } else if (type != "linear" && type != "default") {
    settings.Fail(UnsupportedScaling(type));
  }
  settings.Fail(current.status());
  settings.Fail(rope.status());
  return {.pairs = RopePairs::kHalves, .rates = {.frequencies = std::move(frequencies)}};
}

void RefuseGgufOptions(Settings& settings, const ModelSpec& spec) {
  if (const double experts = settings.Number("expert_count", 0); experts > 0) {
    settings.Fail(Unsupported("a mixture of {} experts is not supported; only dense {} models are",
                              experts, spec.family));
  }
  const double window = settings.Number("attention.sliding_window", 0);
  if (window > 0 && window < spec.trained_context) settings.Fail(UnsupportedWindow());
  if (!settings.Flag("attention.causal", true)) {
    settings.Fail(
        Unsupported("this is an embedding model (attention.causal is false); only models "
                    "that generate text are supported"));
  }
  const int head_dim = spec.layers.front().head_dim;
  if (settings.Count("attention.value_length", kMaxWidth, head_dim) != head_dim) {
    settings.Fail(Unsupported("attention.value_length must equal attention.key_length"));
  }
}

// Many configurations state a window that no layer uses, or one that spans the whole context.
bool UsesWindow(Settings& settings, const ModelSpec& spec) {
  const double window = settings.Number("sliding_window", 0);
  if (window >= spec.trained_context) return false;
  if (settings.Has("layer_types")) {
    return std::ranges::any_of(settings.Texts("layer_types"),
                               [](const std::string& type) { return type != "full_attention"; });
  }
  return window > 0 && settings.Flag("use_sliding_window", false) &&
         settings.Number("max_window_layers", 0) < static_cast<double>(spec.layers.size());
}

void RefuseConfigOptions(const Metadata& config, Settings& settings, const ModelSpec& spec) {
  if (HasSection(config, "quantization_config.") || HasSection(config, "quantization.")) {
    settings.Fail(Unsupported(
        "quantization_config ({}) is not supported; use F32, F16 or BF16 safetensors, or a GGUF",
        Excerpt(settings.Text("quantization_config.quant_method", "no quant_method"))));
  }
  for (const std::string& name : settings.Texts("architectures")) {
    if (!name.ends_with("ForCausalLM")) {
      settings.Fail(
          Unsupported("{} is not supported; only models that generate text "
                      "(...ForCausalLM) are",
                      Excerpt(name)));
    }
  }
  const std::string activation = settings.Text("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") {
    settings.Fail(
        Unsupported("activation '{}' is not supported; only silu is", Excerpt(activation)));
  }
  if (UsesWindow(settings, spec)) settings.Fail(UnsupportedWindow());
}

std::vector<LayerSpec> LayersFromGguf(Settings& settings, int hidden) {
  const int count = settings.Count("block_count", kMaxLayers);
  const std::vector<int> heads = settings.CountPerLayer("attention.head_count", kMaxHeads, count);
  const std::vector<int> kv_heads =
      settings.Has("attention.head_count_kv")
          ? settings.CountPerLayer("attention.head_count_kv", kMaxHeads, count)
          : heads;
  const std::vector<int> widths = settings.CountPerLayer("feed_forward_length", kMaxWidth, count);
  const int head_dim = settings.Count("attention.key_length", kMaxWidth, hidden / heads.front());
  std::vector<LayerSpec> layers;
  for (int i = 0; i < count; ++i) {
    layers.push_back(
        {.heads = heads[i], .kv_heads = kv_heads[i], .head_dim = head_dim, .ffn_width = widths[i]});
  }
  return layers;
}

}  // namespace

absl::StatusOr<Outline> OutlineFromGguf(const Metadata& metadata) {
  ASSIGN_OR_RETURN(Outline outline,
                   StartOutline(Settings(metadata), "general.architecture", kGgufNames));
  if (const auto* type = metadata.Find<std::string>("general.type"); type && *type == "adapter") {
    return Unsupported("this is a LoRA adapter; merge it into its base model first");
  }
  ModelSpec& spec = outline.spec;
  if (const auto* name = metadata.Find<std::string>("general.name")) spec.name = Excerpt(*name);
  const auto* file_type = metadata.Find<int64_t>("general.file_type");
  for (const auto& [id, name] : kMixNames) {
    if (file_type != nullptr && *file_type == id) spec.quantisation = name;
  }

  Settings settings(metadata, spec.family + ".");
  spec.hidden = settings.Count("embedding_length", kMaxWidth);
  spec.trained_context = settings.Count("context_length", kMaxContext);
  spec.norm_epsilon = static_cast<float>(settings.Number("attention.layer_norm_rms_epsilon"));
  spec.layers = LayersFromGguf(settings, spec.hidden);
  RefuseGgufOptions(settings, spec);
  settings.Fail(CheckShapes(spec));
  spec.ropes = {RopeFromGguf(settings, *outline.family, spec.layers.front().head_dim)};
  RETURN_IF_ERROR(settings.status());
  return outline;
}

absl::StatusOr<Outline> OutlineFromConfig(const Metadata& config) {
  Settings settings(config);
  ASSIGN_OR_RETURN(Outline outline, StartOutline(settings, "model_type", kSafetensorsNames));
  outline.may_tie_head = settings.Flag("tie_word_embeddings", false);
  ModelSpec& spec = outline.spec;
  spec.hidden = settings.Count("hidden_size", kMaxWidth);
  spec.trained_context =
      settings.Count("max_position_embeddings", kMaxContext, outline.family->default_context);
  spec.norm_epsilon = static_cast<float>(settings.Number("rms_norm_eps", 1e-6));

  LayerSpec layer;
  layer.heads = settings.Count("num_attention_heads", kMaxHeads);
  layer.kv_heads = settings.Count("num_key_value_heads", kMaxHeads, layer.heads);
  layer.head_dim = settings.Count("head_dim", kMaxWidth, spec.hidden / layer.heads);
  layer.ffn_width = settings.Count("intermediate_size", kMaxWidth);
  spec.layers.assign(settings.Count("num_hidden_layers", kMaxLayers), layer);
  RefuseConfigOptions(config, settings, spec);
  settings.Fail(CheckShapes(spec));
  spec.ropes = {RopeFromConfig(config, settings, spec)};
  RETURN_IF_ERROR(settings.status());
  return outline;
}

}  // namespace plimsoll
