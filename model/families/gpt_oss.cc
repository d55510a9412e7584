// gpt-oss: attention with sinks, and experts with biases and a clamped activation.
#include "model/families/binder.h"
#include "model/formats/config_reader.h"
#include "model/weights/derived_tensor.h"

namespace plimsoll {
namespace {

constexpr Clamping kGptOssClamping = {.limit = 7, .slope = 1.702f};

void ReadGptOssJson(ConfigReader& settings, ModelConfig& model_config) {
  model_config.clamping = {
      static_cast<float>(settings.Positive("swiglu_limit", kGptOssClamping.limit)),
      static_cast<float>(settings.Positive("swiglu_alpha", kGptOssClamping.slope))};
}

// Its GGUFs state neither of these.
void ReadGptOssGguf(ConfigReader& /*settings*/, ModelConfig& model_config) {
  model_config.clamping = kGptOssClamping;
  model_config.yarn_truncates = false;
}

ExpertsSpec BindGptOssGgufExperts(Binder& binder, const LayerConfig& shape) {
  ExpertsSpec op = binder.BindExperts(shape);
  op.router_bias = binder.TakeFloats("ffn_gate_inp.bias", 1, op.count);
  op.gate.bias = binder.TakeFloats("ffn_gate_exps.bias", op.count, op.width);
  op.up.bias = binder.TakeFloats("ffn_up_exps.bias", op.count, op.width);
  op.down.bias = binder.TakeFloats("ffn_down_exps.bias", op.count, binder.spec().hidden);
  return op;
}

// Gate and up take turns, row by row. Unless they are in MXFP4, stacks are [expert, in, out].
ExpertsSpec BindGptOssSafetensorsExperts(Binder& binder, const LayerConfig& shape) {
  ExpertsSpec op = binder.ExpertsOf(shape);
  const int hidden = binder.spec().hidden;
  const auto stack = [&](std::string_view role, int outputs, int inputs) {
    if (binder.table().IsQuantized(binder.Stem(role)))
      return binder.Take(role, outputs, inputs, op.count);
    return Transposed(binder.TakeFloats(role, inputs, outputs, op.count));
  };
  op.router = binder.Take("mlp.router", op.count, hidden);
  op.router_bias = binder.TakeFloats("mlp.router.bias", 1, op.count);
  const Tensor gate_up = stack("mlp.experts.gate_up_proj", 2 * op.width, hidden);
  const Tensor biases =
      Transposed(binder.TakeFloats("mlp.experts.gate_up_proj_bias", op.count, 2 * op.width));
  const auto part = [&](Range row) {
    return Projection{InterleavedRowsOf(gate_up, row, 2),
                      Transposed(InterleavedRowsOf(biases, row, 2))};
  };
  op.gate = part({0, 1});
  op.up = part({1, 2});
  op.down = {stack("mlp.experts.down_proj", hidden, op.width),
             binder.TakeFloats("mlp.experts.down_proj_bias", op.count, hidden)};
  return op;
}

void BindGptOssLayers(Binder& binder) {
  binder.BindLayers([&](const LayerConfig& shape) {
    const int hidden = binder.spec().hidden;
    AttentionSpec attention = binder.BindAttention(shape);
    attention.sinks =
        binder.TakeFloats(binder.Named("attn_sinks", "self_attn.sinks"), 1, shape.heads);
    return LayerSpec{{{binder.Norm(binder.names().attention_norm, hidden), std::move(attention)},
                      {binder.Norm(binder.names().post_attention_norm, hidden),
                       binder.config().is_gguf() ? BindGptOssGgufExperts(binder, shape)
                                                 : BindGptOssSafetensorsExperts(binder, shape)}}};
  });
}

}  // namespace

const FamilyCode kGptOssCode = {ReadGptOssJson, ReadGptOssGguf, BindGptOssLayers};

}  // namespace plimsoll
