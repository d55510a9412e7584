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

// The first files of Llama 3 are older than the key that names a pre-tokenizer.
void TranslateLlama(Metadata& gguf) {
  constexpr size_t kEndOfTurn = 128'009;
  const auto* tokens = gguf.Find<std::vector<std::string>>("tokenizer.ggml.tokens");
  if (tokens != nullptr && tokens->size() > kEndOfTurn && (*tokens)[kEndOfTurn] == "<|eot_id|>") {
    NameUnnamedPreTokenizer(gguf, "llama-bpe");
  }
}

}  // namespace

void TranslateOllamaKeys(Metadata& gguf) {
  const std::string architecture = ConfigReader(gguf).Text("general.architecture", "");
  if (architecture == "gemma3") TranslateGemma3(gguf);
  if (architecture == "mistral3") TranslateMistral3(gguf);
  if (architecture == "llama") TranslateLlama(gguf);
  const std::string scaling = architecture + ".rope.scaling.";
  for (const std::string name : {"beta_fast", "beta_slow"}) {
    RenameKey(gguf, scaling + name, (scaling + "yarn_").append(name));
  }
}

}  // namespace plimsoll
