#include "model/families/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <vector>

#include "base/status.h"
#include "model/families/config_rules.h"
#include "model/files/damage.h"
#include "model/formats/config_reader.h"

namespace plimsoll {
namespace {

constexpr double kDefaultBase = 10'000;
constexpr double kTurn = 2 * std::numbers::pi;
constexpr char kOriginalContext[] = "original_max_position_embeddings";

struct Unscaled {
  int dims = 0;
  double base = 0;

  double Frequency(int pair) const { return std::pow(base, -2.0 * pair / dims); }

  // `speed` gives the share of its frequency that each pair keeps.
  RopeRates Scaled(const auto& speed, double magnitude = 1) const {
    RopeRates rates{.magnitude = static_cast<float>(magnitude)};
    for (int pair = 0; pair < dims / 2; ++pair) {
      rates.frequencies.push_back(static_cast<float>(Frequency(pair) * speed(pair)));
    }
    return rates;
  }

  RopeRates Slowed(double factor) const {
    return Scaled([factor](int) { return 1 / factor; });
  }
};

// Llama 3 and YaRN slow the pairs that turn rarely within the original context by the whole factor,
// leave alone those that turn often, and blend those between.
double Blend(double kept, double factor) { return kept + (1 - kept) / factor; }

RopeRates Llama3Rates(const Unscaled& plain, ConfigReader& rope, int original_context) {
  const double factor = rope.Positive("factor");
  const double low = rope.Positive("low_freq_factor");
  const double high = rope.Positive("high_freq_factor");
  return plain.Scaled([&](int pair) {
    const double turns = original_context * plain.Frequency(pair) / kTurn;
    return Blend(turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low), factor);
  });
}

struct Yarn {
  double factor = 1;
  int original_context = 0;
  double fast_turns = 32;  // The blend lies between pairs that turn this often and `slow_turns`.
  double slow_turns = 1;
  bool whole_pairs = true;
  double magnitude = 1;
};

double YarnMagnitude(double factor, double weight = 1) {
  return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor);
}

RopeRates YarnRates(const Unscaled& plain, const Yarn& yarn) {
  const auto pair_that_turns = [&](double turns) {
    return plain.dims * std::log(yarn.original_context / (turns * kTurn)) /
           (2 * std::log(plain.base));
  };
  double first = pair_that_turns(yarn.fast_turns);
  double last = pair_that_turns(yarn.slow_turns);
  first = std::max(yarn.whole_pairs ? std::floor(first) : first, 0.0);
  last = std::min(yarn.whole_pairs ? std::ceil(last) : last, plain.dims - 1.0);
  const double span = last == first ? 0.001 : last - first;
  return plain.Scaled(
      [&](int pair) { return Blend(1 - std::clamp((pair - first) / span, 0.0, 1.0), yarn.factor); },
      yarn.magnitude);
}

void LengthenContext(const Yarn& yarn, ModelSpec& spec) {
  const double scaled = std::min<double>(yarn.original_context * yarn.factor, kMaxContext);
  spec.trained_context = std::max(spec.trained_context, static_cast<int>(scaled));
}

absl::Status UnsupportedScaling(std::string_view type) {
  return Unsupported(
      "RoPE scaling '{}' is not supported; the supported kinds are linear, llama3, yarn, "
      "longrope and proportional",
      Excerpt(type));
}

absl::Status CheckRates(const std::vector<RopeSpec>& ropes) {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  for (const RopeSpec& rope : ropes) {
    for (const RopeRates* rates : {&rope.rates, &rope.short_rates}) {
      if (!is_finite(rates->magnitude) || !std::ranges::all_of(rates->frequencies, is_finite)) {
        return InvalidArgument("the RoPE settings give rates that are not finite");
      }
    }
  }
  return absl::OkStatus();
}

Yarn YarnFromConfig(ConfigReader& rope, int original_context, double stretch) {
  Yarn yarn{.factor = rope.Positive("factor", stretch), .original_context = original_context};
  yarn.fast_turns = rope.Positive("beta_fast", yarn.fast_turns);
  yarn.slow_turns = rope.Positive("beta_slow", yarn.slow_turns);
  yarn.whole_pairs = rope.Flag("truncate", true);
  const double weight = rope.Number("mscale", 0);
  const double counterweight = rope.Number("mscale_all_dim", 0);
  const double usual =
      weight != 0 && counterweight != 0
          ? YarnMagnitude(yarn.factor, weight) / YarnMagnitude(yarn.factor, counterweight)
          : YarnMagnitude(yarn.factor);
  // attn_factor is vLLM's and YaRN's own name for a multiplier, which `transformers` ignores.
  yarn.magnitude = rope.Positive("attention_factor", usual * rope.Positive("attn_factor", 1));
  return yarn;
}

RopeRates LongRopeRates(const Unscaled& plain, ConfigReader& rope, std::string_view key,
                        double magnitude) {
  const std::vector<double> factors = rope.Numbers(key);
  if (std::ssize(factors) != plain.dims / 2) {
    rope.Fail(
        InvalidArgument("{} has {} values for {} pairs", key, factors.size(), plain.dims / 2));
    return {};
  }
  return plain.Scaled([&](int pair) { return 1 / factors[pair]; }, magnitude);
}

// Of the local layers' heads or of the others', which may differ.
int HeadDimOf(const ModelConfig& model_config, bool is_local) {
  const auto layer = std::ranges::find(model_config.layers, is_local, &LayerConfig::is_local);
  return (layer != model_config.layers.end() ? *layer : model_config.layers.front()).head_dim;
}

// `top` reads config.json's outermost keys, and `rope` the section that describes this RoPE.
RopeSpec RopeFromSection(ConfigReader& top, ConfigReader rope, double default_base, int head_dim,
                         ModelConfig& model_config) {
  ModelSpec& model = model_config.spec;
  const std::string type = rope.Text("rope_type", rope.Text("type", "default"));
  const double share = rope.Number("partial_rotary_factor", top.Number("partial_rotary_factor", 1));
  if (type == "proportional") {
    // The pairs span the whole head, and only that share of them turns.
    const Unscaled whole{head_dim, rope.Positive("rope_theta", default_base)};
    const double turning = std::floor(share * head_dim / 2), factor = rope.Positive("factor", 1);
    top.Fail(rope.status());
    return {RopePairs::kHalves,
            whole.Scaled([&](int pair) { return pair < turning ? 1 / factor : 0; })};
  }
  const Unscaled plain{.dims = static_cast<int>(head_dim * std::min(share, 1.0)),
                       .base = rope.Positive("rope_theta", default_base)};
  if (share != 1 && !model_config.family->partial_rotary) {
    top.Fail(Unsupported("a partial_rotary_factor other than 1 is not supported in a {} model",
                         model.family));
  } else if (share > 1 || plain.dims == 0 || plain.dims % 2 != 0) {
    top.Fail(InvalidArgument("partial_rotary_factor {} of a head of {} is no whole number of pairs",
                             share, head_dim));
  }
  const int original = top.Count(kOriginalContext, kMaxContext,
                                 rope.Count(kOriginalContext, kMaxContext, model.trained_context));
  const double stretch = static_cast<double>(model.trained_context) / original;

  RopeSpec spec{.pairs = RopePairs::kHalves};
  // The first Phi-3 models called LongRoPE "su" or "yarn".
  if (type == "longrope" || type == "su" || (type == "yarn" && rope.Has("long_factor"))) {
    const double factor = rope.Positive("factor", stretch);
    const double magnitude = rope.Number(
        "attention_factor", factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original)));
    spec.rates = LongRopeRates(plain, rope, "long_factor", magnitude);
    spec.short_rates = LongRopeRates(plain, rope, "short_factor", magnitude);
    spec.short_context = original;
  } else if (type == "yarn") {
    const Yarn yarn = YarnFromConfig(rope, original, stretch);
    spec.rates = YarnRates(plain, yarn);
    LengthenContext(yarn, model);
  } else if (type == "llama3") {
    spec.rates = Llama3Rates(plain, rope, original);
  } else if (type == "linear" || type == "default") {
    spec.rates = plain.Slowed(type == "linear" ? rope.Positive("factor") : 1);
  } else {
    top.Fail(UnsupportedScaling(type));
  }
  top.Fail(rope.status());
  return spec;
}

Yarn YarnFromGguf(ConfigReader& rope, double factor, const ModelConfig& model_config) {
  // In DeepSeek's models it moves the magnitude into attention's scale.
  const bool has_multiplier = rope.Number("scaling.yarn_log_multiplier", 0) != 0;
  if ((has_multiplier && !model_config.family->latent_attention) ||
      rope.Number("scaling.yarn_ext_factor", 1) != 1) {
    rope.Fail(Unsupported(
        "YaRN with a yarn_log_multiplier or a yarn_ext_factor is not supported; plain YaRN is"));
  }
  Yarn yarn{.factor = factor, .original_context = model_config.original_context};
  yarn.fast_turns = rope.Positive("scaling.yarn_beta_fast", yarn.fast_turns);
  yarn.slow_turns = rope.Positive("scaling.yarn_beta_slow", yarn.slow_turns);
  yarn.whole_pairs = rope.Flag("scaling.yarn_truncate", model_config.yarn_truncates);
  // The converter fills this key from attention_factor, which is the magnitude and so at least 1,
  // or from attn_factor, a multiplier that models use to lower it. Zero stands for "not set".
  const double stated = rope.Number("scaling.yarn_attn_factor", 0);
  yarn.magnitude = stated >= 1 ? stated : YarnMagnitude(factor) * (stated > 0 ? stated : 1);
  if (has_multiplier) yarn.magnitude = 1;
  return yarn;
}

}  // namespace

// Llama 3's and LongRoPE's factors are tensors, which BindTensors adds.
absl::Status AddRopesFromGguf(const Metadata& metadata, ModelConfig& model_config) {
  const Family& family = *model_config.family;
  ModelSpec& model = model_config.spec;
  ConfigReader rope(metadata, fmt::format("{}.rope.", family.architecture));
  const int head_dim = HeadDimOf(model_config, false);
  const Unscaled plain{.dims = rope.Count("dimension_count", head_dim, head_dim),
                       .base = rope.Positive("freq_base", kDefaultBase)};
  if (plain.dims % 2 != 0) {
    rope.Fail(InvalidArgument("rope.dimension_count is {}, which is odd", plain.dims));
  }
  // Zero stands for "not set" in both.
  const double stated = rope.Number("scaling.factor", rope.Number("scale_linear", 0));
  const double factor = stated == 0 ? 1 : stated;
  model_config.original_context = rope.Number("scaling.original_context_length", 0) == 0
                                      ? model.trained_context
                                      : rope.Count("scaling.original_context_length", kMaxContext);

  RopeSpec spec{.pairs = family.gguf_rope_pairs};
  const std::string type = rope.Text("scaling.type", "linear");
  if (type == "yarn") {
    const Yarn yarn = YarnFromGguf(rope, factor, model_config);
    spec.rates = YarnRates(plain, yarn);
    LengthenContext(yarn, model);
  } else if (type == "linear" || type == "none" || type == "longrope") {
    spec.rates = plain.Slowed(type == "linear" ? factor : 1);
    if (type == "longrope") spec.short_context = model_config.original_context;
  } else {
    rope.Fail(UnsupportedScaling(type));
  }
  spec.rates.magnitude *= static_cast<float>(rope.Positive("scaling.attn_factor", 1));
  model.ropes = {spec};
  if (family.window_rope) {
    const int local_dim = HeadDimOf(model_config, true);
    const Unscaled local{
        .dims =
            rope.Count("dimension_count_swa", local_dim, std::min(plain.dims, local_dim)) / 2 * 2,
        .base = rope.Positive("freq_base_swa", kDefaultBase)};
    model.ropes.push_back({.pairs = spec.pairs, .rates = local.Slowed(1)});
  }
  RETURN_IF_ERROR(rope.status());
  return CheckRates(model.ropes);
}

// `transformers` 5 writes rope_parameters, by kind of layer if they differ. Earlier versions wrote
// rope_theta, rope_scaling and rope_local_base_freq.
absl::Status AddRopesFromConfig(const Metadata& config, ModelConfig& model_config) {
  ConfigReader top(config);
  const std::string current = top.HasSection("rope_parameters.full_attention")
                                  ? "rope_parameters.full_attention."
                                  : "rope_parameters.";
  const double base =
      top.Positive(current + "rope_theta", top.Positive("rope_theta", kDefaultBase));
  const ConfigReader global(config, top.HasSection("rope_scaling") ? "rope_scaling." : current);
  model_config.spec.ropes.push_back(
      RopeFromSection(top, global, base, HeadDimOf(model_config, false), model_config));
  if (model_config.family->window_rope) {
    const ConfigReader local(config, "rope_parameters.sliding_attention.");
    const double local_base = top.Positive("rope_local_base_freq", kDefaultBase);
    model_config.spec.ropes.push_back(
        RopeFromSection(top, local, local_base, HeadDimOf(model_config, true), model_config));
  }
  RETURN_IF_ERROR(top.status());
  return CheckRates(model_config.spec.ropes);
}

}  // namespace plimsoll
