// DeepSeek V3 and R1, Kimi K2 and GLM-4.7-Flash: latent attention, and a sigmoid mixture.

#include <cmath>

#include "base/status.h"
#include "model/families/config_rules.h"
#include "model/families/sigmoid_mixture.h"
#include "model/weights/derived_tensor.h"

namespace plimsoll {
namespace {

constexpr int kLatentExtraKernels = 5;  // In a decode step, beyond those of ordinary attention.

// `boost` is YaRN's, which these models apply to whole queries and keys.
void FinishLatentSizes(ConfigReader& settings, double boost, ModelConfig& model_config) {
  LatentAttentionSpec& sizes = model_config.latent;
  for (const int size : {sizes.rank, sizes.plain_dim, sizes.rope_dim, sizes.value_dim}) {
    if (size > 0 && size % 8 == 0 && size <= kMaxHeadDim && sizes.row_width() <= kMaxRowWidth)
      continue;
    return settings.Fail(Unsupported(
        "latent attention with a latent of {}, keys of {} + {} and values of {} is not supported; "
        "each must be a multiple of 8, at most {}, and a cached row at most {}",
        sizes.rank, sizes.plain_dim, sizes.rope_dim, sizes.value_dim, kMaxHeadDim, kMaxRowWidth));
  }
  sizes.scale = static_cast<float>(boost * boost / std::sqrt(sizes.plain_dim + sizes.rope_dim));
  if (!std::isfinite(sizes.scale)) {
    settings.Fail(InvalidArgument("the RoPE settings give attention a scale that is not finite"));
  }
  for (LayerConfig& layer : model_config.layers) {
    layer.kv_heads = 1;
    layer.head_dim = sizes.rope_dim;  // All that RoPE sees of a head.
  }
  model_config.spec.layer_kernels += kLatentExtraKernels;
}

double YarnBoost(double factor, double weight) {
  return factor > 1 ? 1 + weight * std::log(factor) : 1;
}

void ReadDeepSeekJson(ConfigReader& settings, ModelConfig& model_config) {
  ReadSigmoidMixtureJson(settings, model_config);
  model_config.latent = {.rank = settings.Count("kv_lora_rank", kMaxWidth, 512),
                         .plain_dim = settings.Count("qk_nope_head_dim", kMaxWidth),
                         .rope_dim = settings.Count("qk_rope_head_dim", kMaxWidth, 64),
                         .value_dim = settings.Count("v_head_dim", kMaxWidth)};
  if (!settings.Flag("rope_interleave", true)) model_config.latent_pairs = RopePairs::kHalves;
  const std::string rope =
      settings.HasSection("rope_scaling") ? "rope_scaling." : "rope_parameters.";
  const bool is_scaled =
      settings.Text(rope + "rope_type", settings.Text(rope + "type", "default")) != "default";
  FinishLatentSizes(settings,
                    YarnBoost(is_scaled ? settings.Number(rope + "factor", 1) : 1,
                              0.1 * settings.Number(rope + "mscale_all_dim", 0)),
                    model_config);
}

void ReadDeepSeekGguf(ConfigReader& settings, ModelConfig& model_config) {
  if (!settings.Has("expert_gating_func") && model_config.layers.size() != 47 &&
      model_config.layers.size() != 48) {
    // llama.cpp takes those depths for GLM-4.7-Flash, whose first files lacked the key.
    settings.Fail(
        Unsupported("this is DeepSeek V2, or a model like it; V3 and later are supported"));
  }
  ReadSigmoidMixtureGguf(settings, model_config);
  // Files that have the keys' and values' projections apart give a head's sizes under other names.
  const std::string suffix = settings.Has("attention.key_length_mla") ? "_mla" : "";
  const int rope_dim = settings.Count("rope.dimension_count", kMaxWidth);
  model_config.latent = {
      .rank = settings.Count("attention.kv_lora_rank", kMaxWidth),
      .plain_dim = settings.Count("attention.key_length" + suffix, kMaxWidth) - rope_dim,
      .rope_dim = rope_dim,
      .value_dim = settings.Count("attention.value_length" + suffix, kMaxWidth)};
  FinishLatentSizes(settings,
                    YarnBoost(settings.Number("rope.scaling.factor", 1),
                              settings.Number("rope.scaling.yarn_log_multiplier", 0)),
                    model_config);
}

// These are multiplied head by head, where no adapter is applied, and so they do not take one.
void BindKeysAndValues(Binder& binder, LatentAttentionSpec& op) {
  TensorTable& table = binder.table();
  const auto by_heads = [&](std::string_view role, int rows, int columns) {
    // llama.cpp stacks a matrix for each head. ik_llama.cpp has the same rows in one matrix.
    const std::string stem = binder.Stem(role);
    const int stack = table.RowCount(stem) == op.heads * rows ? 1 : op.heads;
    Tensor tensor = table.Matrix(stem, op.heads / stack * rows, columns, stack);
    if (tensor.origin) table.Fail(Unsupported("tensor '{}' cannot have scales", tensor.name));
    tensor.rows *= std::exchange(tensor.stack, 1);
    return tensor;
  };
  if (binder.Has("attn_k_b")) {
    op.key.weight = by_heads("attn_k_b", op.rank, op.plain_dim);
    op.value.weight = by_heads("attn_v_b", op.value_dim, op.rank);
    if (!binder.Has("attn_kv_b")) return;
  }
  // In a file that has both forms, the two above may be in the order of another program.
  const int period = op.plain_dim + op.value_dim;
  const Tensor both = table.Matrix(binder.Stem(binder.Named("attn_kv_b", "self_attn.kv_b_proj")),
                                   op.heads * period, op.rank);
  if (both.reordered) {
    table.Fail(
        Unsupported("tensor '{}' is in GPTQ's act-order, which latent attention cannot use; "
                    "use a checkpoint with desc_act false",
                    both.name));
  }
  if (!table.ok()) return;
  op.key.weight = TransposedRunsOf(both, {0, op.plain_dim}, period);
  op.value.weight = InterleavedRowsOf(both, {op.plain_dim, period}, period);
}

LatentAttentionSpec BindLatentAttention(Binder& binder, const LayerConfig& shape) {
  LatentAttentionSpec op = binder.config().latent;
  op.heads = shape.heads;
  const int hidden = binder.spec().hidden, query_rows = op.heads * (op.plain_dim + op.rope_dim);
  const std::string_view low_role = binder.Named("attn_q_a", "self_attn.q_a_proj");
  if (const int low = binder.table().RowCount(binder.Stem(low_role)); low > 0) {
    if (low % 8 != 0) {
      binder.table().Fail(
          Unsupported("a q_lora_rank of {} is not supported; it must be a multiple of 8", low));
    }
    op.low_query = binder.Project(low_role, low, hidden);
    op.low_query_norm = binder.Norm(binder.Named("attn_q_a_norm", "self_attn.q_a_layernorm"), low);
    op.query = binder.Project(binder.Named("attn_q_b", "self_attn.q_b_proj"), query_rows, low);
  } else {
    op.query = binder.Project(binder.names().query, query_rows, hidden);
  }
  op.latent = binder.Project(binder.Named("attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"),
                             op.row_width(), hidden);
  op.latent_norm = binder.Norm(binder.Named("attn_kv_a_norm", "self_attn.kv_a_layernorm"), op.rank);
  BindKeysAndValues(binder, op);
  op.output = binder.Project(binder.names().output, hidden, op.heads * op.value_dim);
  return op;
}

void BindDeepSeekLayers(Binder& binder) {
  binder.spec().ropes.front().pairs = binder.config().latent_pairs;
  binder.BindLayers([&](const LayerConfig& shape) {
    return BindSigmoidMixtureLayer(binder, shape, BindLatentAttention(binder, shape));
  });
}

}  // namespace

const FamilyCode kDeepSeekCode = {ReadDeepSeekJson, ReadDeepSeekGguf, BindDeepSeekLayers};

}  // namespace plimsoll
