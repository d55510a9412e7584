// The model families, and what each file format calls their tensors.
#ifndef PLIMSOLL_MODEL_FAMILIES_FAMILY_H_
#define PLIMSOLL_MODEL_FAMILIES_FAMILY_H_

#include <array>
#include <string_view>

#include "model/spec.h"

namespace plimsoll {

// Which layers keep to config.json's sliding_window, unless its layer_types lists them.
enum class WindowRule {
  kNone,
  kOtherLayerTypes,  // None, and its layer_types say which layers are recurrent instead.
  kAll,
  kAllIfOn,    // If use_sliding_window is set.
  kLaterIfOn,  // The same, but only from layer max_window_layers.
  kPattern,    // All but the last of every `sliding_window_pattern` layers.
};

class Binder;
class ConfigReader;
struct ModelConfig;

// For a family that a row cannot describe. Each is in a file of its own.
struct FamilyCode {
  // These add to what the common settings have given.
  void (*read_json)(ConfigReader& settings, ModelConfig& model_config);
  void (*read_gguf)(ConfigReader& settings, ModelConfig& model_config);
  // Makes the model's layers.
  void (*bind_layers)(Binder& binder);
};

extern const FamilyCode kQwen35Code, kGemma4Code, kGptOssCode, kGlm4Code, kDeepSeekCode,
    kFlashNextCode;

struct Family {
  std::string_view name;
  std::string_view model_type;  // In config.json.
  // A GGUF's general.architecture. Of rows that share one, the first that agrees with the file on
  // having experts is taken.
  std::string_view architecture;
  // llama.cpp's converter reorders the Q and K rows of some families. Safetensors are in halves.
  RopePairs gguf_rope_pairs = RopePairs::kHalves;
  Activation gguf_activation = Activation::kSilu;
  // A GGUF does not state its query scale. At this depth it is 1 / sqrt(hidden / heads).
  int gguf_layers_scaled_by_hidden = 0;

  bool needs_qkv_bias = false;    // Any projection may have a bias; this makes three compulsory.
  bool fused = false;             // Query, key and value are one tensor, and so are gate and up.
  bool head_norms = false;        // Each head's query and key are normalised.
  bool post_norms = false;        // So are the results of attention and the feed-forward.
  bool norms_lack_one = false;    // Safetensors hold each gain less 1.
  bool scales_embedding = false;  // By sqrt(hidden).
  bool partial_rotary = false;    // Follows config.json's partial_rotary_factor.
  bool experts = false;
  bool shared_expert = false;    // Beside the routed ones.
  bool sigmoid_routing = false;  // Its code then reads all the settings of its experts.
  bool latent_attention = false;
  bool streams = false;  // It has several residual streams, and no norms before its blocks.
  bool tiles_value_heads = false;  // In a GGUF; see DeltaNetSpec::is_tiled.
  WindowRule windows = WindowRule::kNone;
  bool window_rope = false;  // Windowed layers have a RoPE of their own.
  int window_period = 6;     // Of WindowRule::kPattern, where the settings give none.
  const FamilyCode* code = nullptr;

  // What `transformers` assumes where config.json is silent, if it differs from Llama's.
  std::string_view config_defaults = "{}";
};

// Each format has two names for this family.
constexpr Family MistralCalled(std::string_view model_type, std::string_view architecture) {
  return {.name = "mistral",
          .model_type = model_type,
          .architecture = architecture,
          .gguf_rope_pairs = RopePairs::kAdjacent,
          .windows = WindowRule::kAll,
          .config_defaults = R"({"max_position_embeddings": 131072, "num_key_value_heads": 8,
                                 "sliding_window": 4096})"};
}

constexpr Family HybridQwenCalled(std::string_view name, std::string_view model_type, bool experts,
                                  std::string_view config_defaults) {
  return {.name = name,
          .model_type = model_type,
          .architecture = name,
          .head_norms = true,
          .norms_lack_one = true,
          .partial_rotary = true,
          .experts = experts,
          .shared_expert = experts,
          .tiles_value_heads = name != "qwen3next",
          .windows = WindowRule::kOtherLayerTypes,
          .code = &kQwen35Code,
          .config_defaults = config_defaults};
}

// A config.json is read by the first row of its type, whose code finds out whether it has experts.
constexpr Family Gemma4Called(std::string_view model_type, bool experts,
                              std::string_view config_defaults) {
  return {.name = "gemma4",
          .model_type = model_type,
          .architecture = "gemma4",
          .gguf_activation = Activation::kGeluTanh,
          .head_norms = true,
          .post_norms = true,
          .scales_embedding = true,
          .experts = experts,
          .windows = WindowRule::kPattern,
          .window_rope = true,
          .code = &kGemma4Code,
          .config_defaults = config_defaults};
}

constexpr Family FlashNext() {
  Family family = HybridQwenCalled(
      "qwen4exp", "qwen4_exp_text", true,
      R"({"max_position_embeddings": 32768, "head_dim": 256, "num_key_value_heads": 2,
          "partial_rotary_factor": 0.25, "intermediate_size": 512, "moe_intermediate_size": 512,
          "num_experts": 512, "num_experts_per_tok": 10, "norm_topk_prob": true})");
  family.streams = true;
  family.code = &kFlashNextCode;
  return family;
}

constexpr Family DeepSeekCalled(std::string_view model_type, std::string_view config_defaults) {
  return {.name = "deepseek2",
          .model_type = model_type,
          .architecture = "deepseek2",
          .gguf_rope_pairs = RopePairs::kAdjacent,
          .experts = true,
          .sigmoid_routing = true,
          .latent_attention = true,
          .code = &kDeepSeekCode,
          .config_defaults = config_defaults};
}

inline constexpr std::string_view kDeepSeekDefaults =
    R"({"max_position_embeddings": 4096, "n_routed_experts": 256, "num_experts_per_tok": 8,
        "n_group": 8, "topk_group": 4, "routed_scaling_factor": 2.5, "first_k_dense_replace": 3,
        "moe_intermediate_size": 2048, "qk_nope_head_dim": 128, "v_head_dim": 128})";

inline constexpr Family kFamilies[] = {
    {.name = "llama",
     .model_type = "llama",
     .architecture = "llama",
     .gguf_rope_pairs = RopePairs::kAdjacent},
    MistralCalled("mistral", "llama"),
    MistralCalled("ministral", "llama"),
    MistralCalled("mistral", "mistral3"),
    {.name = "mixtral",
     .model_type = "mixtral",
     .architecture = "llama",
     .gguf_rope_pairs = RopePairs::kAdjacent,
     .experts = true,
     .windows = WindowRule::kAll,
     .config_defaults = R"({"max_position_embeddings": 131072, "num_key_value_heads": 8,
                            "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_experts": 8,
                            "num_experts_per_tok": 2, "norm_topk_prob": true})"},
    {.name = "qwen2",
     .model_type = "qwen2",
     .architecture = "qwen2",
     .needs_qkv_bias = true,
     .windows = WindowRule::kLaterIfOn,
     .config_defaults = R"({"max_position_embeddings": 32768, "sliding_window": 4096,
                            "max_window_layers": 28})"},
    {.name = "qwen3",
     .model_type = "qwen3",
     .architecture = "qwen3",
     .head_norms = true,
     .windows = WindowRule::kLaterIfOn,
     .config_defaults = R"({"max_position_embeddings": 32768, "head_dim": 128,
                            "sliding_window": 4096, "max_window_layers": 28})"},
    {.name = "qwen3moe",
     .model_type = "qwen3_moe",
     .architecture = "qwen3moe",
     .head_norms = true,
     .experts = true,
     .windows = WindowRule::kAllIfOn,
     .config_defaults = R"({"max_position_embeddings": 32768, "num_key_value_heads": 4,
                            "sliding_window": 4096, "num_experts": 128, "num_experts_per_tok": 8,
                            "moe_intermediate_size": 768})"},
    {.name = "phi3",
     .model_type = "phi3",
     .architecture = "phi3",
     .fused = true,
     .partial_rotary = true,
     .windows = WindowRule::kAll,
     .config_defaults = R"({"max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
                            "original_max_position_embeddings": 4096})"},
    {.name = "gemma3",
     .model_type = "gemma3_text",
     .architecture = "gemma3",
     .gguf_activation = Activation::kGeluTanh,
     .gguf_layers_scaled_by_hidden = 62,
     .head_norms = true,
     .post_norms = true,
     .norms_lack_one = true,
     .scales_embedding = true,
     .windows = WindowRule::kPattern,
     .window_rope = true,
     .config_defaults = R"({"max_position_embeddings": 131072, "hidden_size": 2304,
                            "intermediate_size": 9216, "num_hidden_layers": 26, "head_dim": 256,
                            "num_attention_heads": 8, "num_key_value_heads": 4,
                            "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
                            "query_pre_attn_scalar": 256, "sliding_window": 4096,
                            "rope_theta": 1e6})"},
    HybridQwenCalled("qwen35", "qwen3_5_text", false,
                     R"({"max_position_embeddings": 32768, "head_dim": 256,
                         "num_key_value_heads": 4, "partial_rotary_factor": 0.25})"),
    HybridQwenCalled("qwen35moe", "qwen3_5_moe_text", true,
                     R"({"max_position_embeddings": 32768, "head_dim": 256,
                         "num_key_value_heads": 2, "partial_rotary_factor": 0.25,
                         "intermediate_size": 512, "moe_intermediate_size": 512, "num_experts": 256,
                         "num_experts_per_tok": 8, "norm_topk_prob": true})"),
    HybridQwenCalled("qwen3next", "qwen3_next", true,
                     R"({"max_position_embeddings": 32768, "head_dim": 256,
                         "num_key_value_heads": 2, "partial_rotary_factor": 0.25,
                         "intermediate_size": 5632, "moe_intermediate_size": 512,
                         "num_experts": 512, "num_experts_per_tok": 10, "norm_topk_prob": true})"),
    Gemma4Called("gemma4_text", false,
                 R"({"max_position_embeddings": 131072, "head_dim": 256, "num_key_value_heads": 4,
                     "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
                     "sliding_window": 512, "hidden_size_per_layer_input": 256,
                     "rope_parameters": {"full_attention": {"rope_type": "proportional",
                         "partial_rotary_factor": 0.25, "rope_theta": 1e6}}})"),
    Gemma4Called("gemma4_unified_text", false,
                 R"({"max_position_embeddings": 262144, "head_dim": 256, "num_key_value_heads": 4,
                     "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
                     "sliding_window": 1024,
                     "rope_parameters": {"full_attention": {"rope_type": "proportional",
                         "partial_rotary_factor": 0.25, "rope_theta": 1e6}}})"),
    Gemma4Called("gemma4_text", true, "{}"),
    {.name = "gpt-oss",
     .model_type = "gpt_oss",
     .architecture = "gpt-oss",
     .experts = true,
     .windows = WindowRule::kPattern,
     .window_period = 2,
     .code = &kGptOssCode,
     .config_defaults = R"({"max_position_embeddings": 131072, "head_dim": 64,
                            "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "sliding_window": 128,
                            "num_experts": 128, "num_experts_per_tok": 4, "norm_topk_prob": true,
                            "rope_theta": 150000,
                            "rope_parameters": {"rope_type": "yarn", "factor": 32,
                                "truncate": false, "original_max_position_embeddings": 4096}})"},
    {.name = "glm4moe",
     .model_type = "glm4_moe",
     .architecture = "glm4moe",
     .partial_rotary = true,
     .experts = true,
     .sigmoid_routing = true,
     .code = &kGlm4Code,
     .config_defaults = R"({"max_position_embeddings": 131072, "num_key_value_heads": 8,
                            "rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5,
                            "n_routed_experts": 128, "num_experts_per_tok": 8,
                            "moe_intermediate_size": 1408, "first_k_dense_replace": 1})"},
    FlashNext(),
    DeepSeekCalled("deepseek_v3", kDeepSeekDefaults),
    DeepSeekCalled("kimi_k2", kDeepSeekDefaults),
    DeepSeekCalled("glm4_moe_lite",
                   R"({"max_position_embeddings": 202752, "rms_norm_eps": 1e-5,
                       "n_routed_experts": 64, "num_experts_per_tok": 4,
                       "routed_scaling_factor": 1.8, "first_k_dense_replace": 1,
                       "moe_intermediate_size": 1536, "qk_nope_head_dim": 192,
                       "v_head_dim": 256})"),
};

// A model that also sees images. Its text model is described by config.json's text_config.
struct MultimodalType {
  std::string_view model_type, default_text_type;
};

inline constexpr MultimodalType kMultimodalTypes[] = {
    {"gemma3", "gemma3_text"},   {"mistral3", "mistral"},
    {"qwen3_5", "qwen3_5_text"}, {"qwen3_5_moe", "qwen3_5_moe_text"},
    {"gemma4", "gemma4_text"},   {"gemma4_unified", "gemma4_unified_text"},
    {"kimi_k25", "kimi_k2"},     {"qwen4_exp", "qwen4_exp_text"}};

// One way to store a layer's experts. Where a name has a '#', each expert is a tensor with its
// number there; otherwise they are one stack. Gate and up may be one tensor, `gate_up`.
struct ExpertNames {
  std::string_view router, gate, up, gate_up, down;
};

// Names without their ".weight" or ".bias". A layer's follow `layer_prefix`, its number and a dot.
struct TensorNames {
  std::string_view embedding, final_norm, head, classifier;
  std::string_view rope_divisors, long_rope_divisors, short_rope_divisors;
  std::string_view layer_prefix;
  std::string_view attention_norm, query, key, value, qkv, query_norm, key_norm, output;
  std::string_view ffn_norm, gate, up, gate_up, down;
  // In a family with post-norms, where the norm before the feed-forward may have another name.
  std::string_view post_attention_norm, pre_ffn_norm, post_ffn_norm;
  std::array<ExpertNames, 5> experts;
};

inline constexpr TensorNames kGgufNames = {
    .embedding = "token_embd",
    .final_norm = "output_norm",
    .head = "output",
    .classifier = "cls.output",
    .rope_divisors = "rope_freqs",
    .long_rope_divisors = "rope_factors_long",
    .short_rope_divisors = "rope_factors_short",
    .layer_prefix = "blk.",
    .attention_norm = "attn_norm",
    .query = "attn_q",
    .key = "attn_k",
    .value = "attn_v",
    .qkv = "attn_qkv",
    .query_norm = "attn_q_norm",
    .key_norm = "attn_k_norm",
    .output = "attn_output",
    .ffn_norm = "ffn_norm",
    .gate = "ffn_gate",
    .up = "ffn_up",
    .gate_up = "ffn_up",
    .down = "ffn_down",
    .post_attention_norm = "post_attention_norm",
    .pre_ffn_norm = "ffn_norm",
    .post_ffn_norm = "post_ffw_norm",
    .experts = {{
        {.router = "ffn_gate_inp",
         .gate = "ffn_gate_exps",
         .up = "ffn_up_exps",
         .down = "ffn_down_exps"},
        {.router = "ffn_gate_inp", .gate_up = "ffn_gate_up_exps", .down = "ffn_down_exps"},
        {.router = "ffn_gate_inp", .gate = "ffn_gate.#", .up = "ffn_up.#", .down = "ffn_down.#"},
    }},
};

inline constexpr TensorNames kSafetensorsNames = {
    .embedding = "model.embed_tokens",
    .final_norm = "model.norm",
    .head = "lm_head",
    .layer_prefix = "model.layers.",
    .attention_norm = "input_layernorm",
    .query = "self_attn.q_proj",
    .key = "self_attn.k_proj",
    .value = "self_attn.v_proj",
    .qkv = "self_attn.qkv_proj",
    .query_norm = "self_attn.q_norm",
    .key_norm = "self_attn.k_norm",
    .output = "self_attn.o_proj",
    .ffn_norm = "post_attention_layernorm",
    .gate = "mlp.gate_proj",
    .up = "mlp.up_proj",
    .gate_up = "mlp.gate_up_proj",
    .down = "mlp.down_proj",
    .post_attention_norm = "post_attention_layernorm",
    .pre_ffn_norm = "pre_feedforward_layernorm",
    .post_ffn_norm = "post_feedforward_layernorm",
    .experts = {{
        {.router = "mlp.gate",
         .gate = "mlp.experts.#.gate_proj",
         .up = "mlp.experts.#.up_proj",
         .down = "mlp.experts.#.down_proj"},
        {.router = "block_sparse_moe.gate",
         .gate = "block_sparse_moe.experts.#.w1",
         .up = "block_sparse_moe.experts.#.w3",
         .down = "block_sparse_moe.experts.#.w2"},
        {.router = "mlp.gate",
         .gate_up = "mlp.experts.gate_up_proj",
         .down = "mlp.experts.down_proj"},
        {.router = "router.proj", .gate_up = "experts.gate_up_proj", .down = "experts.down_proj"},
        {.router = "router.proj",
         .gate = "experts.#.gate_proj",
         .up = "experts.#.up_proj",
         .down = "experts.#.down_proj"},
    }},
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FAMILIES_FAMILY_H_
