#include "model/families/ollama_keys.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "model/formats/config_reader.h"

namespace plimsoll {
namespace {

// Gemma has no system role: that message opens the first user's turn.
constexpr char kGemma3Template[] = R"({{- bos_token -}}
{%- set has_system = messages[0].role == 'system' -%}
{%- for message in messages[1 if has_system else 0:] -%}
  {{- '<start_of_turn>' + ('model' if message.role == 'assistant' else 'user') + '\n' -}}
  {%- if loop.first and has_system -%}{{- messages[0].content + '\n\n' -}}{%- endif -%}
  {{- (message.content or '') | trim + '<end_of_turn>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- '<start_of_turn>model\n' -}}{%- endif -%})";

// Does nothing if `to` is there already.
void RenameKey(Metadata& gguf, const std::string& from, const std::string& to) {
  if (auto node = gguf.values.extract(from)) gguf.values.emplace(to, std::move(node.mapped()));
}

void RenameTensors(Header& header, std::string_view ending, std::string_view replacement) {
  for (StoredTensor& tensor : header.tensors) {
    if (tensor.name.ends_with(ending))
      tensor.name.replace(tensor.name.size() - ending.size(), ending.size(), replacement);
  }
}

bool HasAnyKey(const Metadata& gguf, std::initializer_list<const char*> keys) {
  return std::ranges::any_of(keys, [&](const char* key) { return gguf.values.contains(key); });
}

void NameUnnamedPreTokenizer(Metadata& gguf, const std::string& name) {
  const auto* stated = gguf.Find<std::string>("tokenizer.ggml.pre");
  if (stated == nullptr || *stated == "default") gguf.values["tokenizer.ggml.pre"] = name;
}

void TranslateGemma3(Metadata& gguf) {
  if (gguf.values.contains("gemma3.attention.layer_norm_rms_epsilon") &&
      !HasAnyKey(gguf, {"gemma3.mm.tokens_per_image", "gemma3.vision.block_count",
                        "gemma3.rope.global.freq_base", "gemma3.rope.local.freq_base",
                        "tokenizer.ggml.add_padding_token", "tokenizer.ggml.add_unknown_token"})) {
    return;
  }
  RenameKey(gguf, "gemma3.rope.global.freq_base", "gemma3.rope.freq_base");
  RenameKey(gguf, "gemma3.rope.local.freq_base", "gemma3.rope.freq_base_swa");
  gguf.values.emplace("gemma3.attention.layer_norm_rms_epsilon", 1e-6);
  gguf.values.emplace("gemma3.rope.freq_base", 1e6);
  gguf.values.emplace("tokenizer.ggml.add_space_prefix", false);
  gguf.values.emplace("tokenizer.chat_template", std::string(kGemma3Template));

  // The 1B model, of 26 layers, claims a soft cap that it was not trained with. The larger ones,
  // which are those with a context of 128K, do not state their RoPE scaling.
  ConfigReader settings(gguf, "gemma3.");
  const double layers = settings.Number("block_count", 0);
  const bool is_larger = layers == 34 || layers == 48 || layers == 62 ||
                         settings.Number("context_length", 0) >= 131'072;
  if (layers == 26) gguf.values.erase("gemma3.final_logit_softcapping");
  if (is_larger) gguf.values.emplace("gemma3.rope.scaling.factor", 8.0);
}

void TranslateMistral3(Metadata& gguf) {
  if (!HasAnyKey(gguf, {"mistral3.vision.block_count", "mistral3.rope.scaling_beta"})) return;
  RenameKey(gguf, "mistral3.rope.scaling_beta", "mistral3.attention.temperature_scale");
  RenameKey(gguf, "mistral3.rope.scaling.mscale_all_dim",
            "mistral3.rope.scaling.yarn_log_multiplier");
  const auto* type = gguf.Find<std::string>("mistral3.rope.scaling.type");
  if (type != nullptr && (type->empty() || *type == "default")) {
    gguf.values.erase("mistral3.rope.scaling.type");
  }
  NameUnnamedPreTokenizer(gguf, "tekken");
}

// Its files count no KV heads in a recurrent layer.
void TranslateHybridQwen(Metadata& gguf, const std::string& architecture) {
  const std::string key = architecture + ".attention.head_count_kv";
  const auto* counts = gguf.Find<std::vector<int64_t>>(key);
  if (counts == nullptr || std::ranges::count(*counts, 0) == 0) return;
  std::vector<int64_t> is_recurrent;
  for (const int64_t count : *counts) is_recurrent.push_back(count == 0 ? 1 : 0);
  gguf.values.emplace(architecture + ".attention.recurrent_layers", std::move(is_recurrent));
  gguf.values[key] = std::ranges::max(*counts);
}

void TranslateGptOss(Header& header) {
  Metadata& gguf = header.metadata;
  constexpr std::string_view kPrefix = "gptoss.";
  std::vector<std::string> keys;
  for (const auto& [key, value] : gguf.values) {
    if (key.starts_with(kPrefix)) keys.push_back(key);
  }
  for (const std::string& key : keys) RenameKey(gguf, key, "gpt-oss." + key.substr(kPrefix.size()));
  gguf.values["general.architecture"] = std::string("gpt-oss");
  gguf.values["tokenizer.ggml.pre"] = std::string("gpt-4o");
  gguf.values.emplace("gpt-oss.rope.scaling.type", std::string("yarn"));
  for (const StoredTensor& tensor : header.tensors) {
    if (tensor.name == "blk.0.ffn_gate_exps.weight" && tensor.shape.size() == 3)
      gguf.values.emplace("gpt-oss.expert_feed_forward_length", tensor.shape[1]);
  }
  RenameTensors(header, ".attn_out.weight", ".attn_output.weight");
  RenameTensors(header, ".attn_out.bias", ".attn_output.bias");
  RenameTensors(header, ".ffn_norm.weight", ".post_attention_norm.weight");
}

// The first files of Llama 3 are older than the key that names a pre-tokenizer.
void TranslateLlama(Metadata& gguf) {
  constexpr size_t kEndOfTurn = 128'009;
  const auto* tokens = gguf.Find<std::vector<std::string>>("tokenizer.ggml.tokens");
  if (tokens != nullptr && tokens->size() > kEndOfTurn && (*tokens)[kEndOfTurn] == "<|eot_id|>") {
    NameUnnamedPreTokenizer(gguf, "llama-bpe");
  }
}

}  // namespace

void TranslateOllamaHeader(Header& header) {
  Metadata& gguf = header.metadata;
  if (ConfigReader(gguf).Text("general.architecture", "") == "gptoss") TranslateGptOss(header);
  const std::string architecture = ConfigReader(gguf).Text("general.architecture", "");
  if (architecture == "gemma3") TranslateGemma3(gguf);
  if (architecture == "mistral3") TranslateMistral3(gguf);
  if (architecture == "llama") TranslateLlama(gguf);
  if (architecture == "gemma4")
    RenameTensors(header, ".ffn_gate_inp.per_expert_scale", ".ffn_down_exps.scale");
  if (architecture.starts_with("qwen35") || architecture == "qwen3next") {
    TranslateHybridQwen(gguf, architecture);
    RenameTensors(header, ".ssm_dt", ".ssm_dt.bias");
  }
  const std::string scaling = architecture + ".rope.scaling.";
  for (const std::string name : {"beta_fast", "beta_slow"}) {
    RenameKey(gguf, scaling + name, (scaling + "yarn_").append(name));
  }
}

}  // namespace plimsoll
