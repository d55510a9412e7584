#include "model/families/adapter.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "model/files/damage.h"
#include "model/formats/config_reader.h"
#include "model/weights/derived_tensor.h"

namespace plimsoll {
namespace {

constexpr int kMaxAdapterRank = 1024;

struct AdaptedRole {
  std::string_view gguf, safetensors;
};

// The matrices whose products worker/compute/operators.cc adds an adapter to.
constexpr AdaptedRole kAdaptedRoles[] = {{"attn_q", "self_attn.q_proj"},
                                         {"attn_k", "self_attn.k_proj"},
                                         {"attn_v", "self_attn.v_proj"},
                                         {"attn_qkv", "self_attn.qkv_proj"},
                                         {"attn_output", "self_attn.o_proj"},
                                         {"attn_qkv", "linear_attn.in_proj_qkv"},
                                         {"attn_gate", "linear_attn.in_proj_z"},
                                         {"ssm_in", "linear_attn.in_proj_qkvz"},
                                         {"ssm_beta", "linear_attn.in_proj_b"},
                                         {"ssm_alpha", "linear_attn.in_proj_a"},
                                         {"ssm_ba", "linear_attn.in_proj_ba"},
                                         {"ssm_out", "linear_attn.out_proj"},
                                         {"ffn_gate", "mlp.gate_proj"},
                                         {"ffn_up", "mlp.up_proj"},
                                         {"ffn_up", "mlp.gate_up_proj"},
                                         {"ffn_down", "mlp.down_proj"},
                                         {"ffn_gate_shexp", "mlp.shared_expert.gate_proj"},
                                         {"ffn_up_shexp", "mlp.shared_expert.up_proj"},
                                         {"ffn_down_shexp", "mlp.shared_expert.down_proj"},
                                         {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
                                         {"inp_gate", "per_layer_input_gate"},
                                         {"proj", "per_layer_projection"}};

// How a GGUF reorders the rows or columns of a safetensors matrix. The first `offset` stay. The
// rest are arrays of the shape [outer, inner, run], each of which becomes [inner, outer, run].
struct Regrouping {
  int offset = 0;
  int outer = 1;
  int inner = 1;
  int run = 1;
};

// What llama.cpp's converter does to a matrix's rows or, for "ssm_out", its columns.
Regrouping RegroupingOf(std::string_view gguf_role, const ModelConfig& config, int layer) {
  const LayerConfig& shape = config.layers[layer];
  if (config.family->gguf_rope_pairs == RopePairs::kAdjacent &&
      (gguf_role == "attn_q" || gguf_role == "attn_k")) {
    return {.outer = 2, .inner = shape.head_dim / 2};
  }
  if (!shape.is_recurrent || !config.family->tiles_value_heads) return {};
  const DeltaNetSpec& net = config.delta_net;
  const int keys = 2 * net.key_heads * net.key_dim;
  if (gguf_role == "attn_qkv") return {keys, net.key_heads, net.group(), net.value_dim};
  if (gguf_role == "attn_gate" || gguf_role == "ssm_out") {
    return {0, net.key_heads, net.group(), net.value_dim};
  }
  if (gguf_role == "ssm_beta" || gguf_role == "ssm_alpha") return {0, net.key_heads, net.group()};
  return {};
}

// For each of `count` indices after the regrouping, the index that it had before.
std::vector<int> OrderOf(int count, const Regrouping& grid) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  const int cells = grid.outer * grid.inner;
  for (int i = grid.offset; i < count; ++i) {
    const int cell = (i - grid.offset) / grid.run % cells;
    order[i] += (cell % grid.outer * grid.inner + cell / grid.outer - cell) * grid.run;
  }
  return order;
}

}  // namespace

Adapter::Adapter(const ModelHeaders& model_headers, const ModelConfig& model_config)
    : settings_(model_headers.settings),
      config_(model_config),
      file_name_(model_headers.headers.back().file->name()),
      is_gguf_(model_headers.adapter == AdapterFormat::kGguf),
      table_(std::nullopt, /*is_multimodal=*/true) {
  CheckSettings();
  Header header = model_headers.headers.back();
  for (StoredTensor& tensor : header.tensors) {
    constexpr std::string_view kPeftPrefix = "base_model.model.";
    if (tensor.name.starts_with(kPeftPrefix)) tensor.name.erase(0, kPeftPrefix.size());
  }
  table_.Skip(model_config.skipped_prefixes);
  table_.Fail(table_.Add(header, static_cast<int>(model_headers.headers.size()) - 1));
  if (table_.empty()) table_.Fail(InvalidArgument("it has no weights for a text model"));
}

void Adapter::CheckSettings() {
  ConfigReader settings(settings_, kAdapterSettings);
  const auto refuse = [&](std::string_view what) {
    settings.Fail(
        Unsupported("an adapter with {} is not supported; merge it into the model", what));
  };
  if (is_gguf_ && settings.Text("general.type", "") != "adapter") {
    settings.Fail(InvalidArgument("it is no adapter; name a model as MODEL, not with --lora"));
  }
  const std::string type = settings.Text(is_gguf_ ? "adapter.type" : "peft_type", "lora");
  if (absl::AsciiStrToLower(type) != "lora") refuse(fmt::format("the type {}", Excerpt(type)));
  const std::string architecture = settings.Text("general.architecture", "");
  if (is_gguf_ && architecture != config_.family->architecture) {
    settings.Fail(InvalidArgument("it is for the architecture '{}', but the model's is '{}'",
                                  Excerpt(architecture), config_.family->architecture));
  }
  for (const char* key : {"use_dora", "use_qalora", "fan_in_fan_out"}) {
    if (settings.Flag(key, false)) refuse(key);
  }
  for (const char* key : {"alora_invocation_tokens", "adapter.alora.invocation_tokens"}) {
    if (settings.Has(key)) refuse(key);
  }
  for (const char* key : {"arrow_config", "kasa_config"}) {
    if (settings.HasSection(key)) refuse(key);
  }
  // These start by changing the model's own weights.
  const auto* start =
      settings_.Find<std::string>(std::string(kAdapterSettings) + "init_lora_weights");
  for (const char* method : {"pissa", "olora", "corda", "loftq", "lora_ga", "astra"}) {
    if (start != nullptr && absl::StartsWithIgnoreCase(*start, method)) {
      refuse(fmt::format("init_lora_weights {}", method));
    }
  }
  table_.Fail(settings.status());
}

float Adapter::ScaleOf(const std::string& module, int rank) {
  ConfigReader settings(settings_, kAdapterSettings);
  double alpha =
      is_gguf_ ? settings.Number("adapter.lora.alpha", 0) : settings.Number("lora_alpha", 8);
  if (is_gguf_ && alpha == 0) alpha = rank;
  const std::string section = std::string(kAdapterSettings) + "alpha_pattern.";
  bool is_matched = false;
  for (auto entry = settings_.values.lower_bound(section);
       entry != settings_.values.end() && entry->first.starts_with(section); ++entry) {
    const std::string key = entry->first.substr(section.size());
    // PEFT itself writes a name as a regular expression of this form.
    const std::string name =
        absl::StrReplaceAll(absl::StripPrefix(key, R"(.*\.)"), {{R"(\.)", "."}});
    const bool matches = ("." + module).ends_with("." + name);
    if (name.find_first_of("^$*+?|\\([{") != std::string::npos || (matches && is_matched)) {
      settings.Fail(Unsupported(
          "alpha_pattern may name each module once, and by no regular expression; it has '{}'",
          Excerpt(key)));
    }
    if (matches) alpha = settings.Number("alpha_pattern." + key);
    is_matched |= matches;
  }
  const double divisor = settings.Flag("use_rslora", false) ? std::sqrt(rank) : rank;
  table_.Fail(settings.status());
  return static_cast<float>(alpha / divisor);
}

void Adapter::Attach(int layer, std::string_view role, std::span<Tensor> parts) {
  const TensorNames& names = is_gguf_ ? kGgufNames : kSafetensorsNames;
  for (const auto& [gguf, safetensors] : kAdaptedRoles) {
    if (role != (config_.is_gguf() ? gguf : safetensors)) continue;
    AttachPair(fmt::format("{}{}.{}", names.layer_prefix, layer, is_gguf_ ? gguf : safetensors),
               layer, gguf, parts);
  }
}

void Adapter::AttachPair(const std::string& stem, int layer, std::string_view gguf_role,
                         std::span<Tensor> parts) {
  const std::string a_name = stem + (is_gguf_ ? ".weight.lora_a" : ".lora_A");
  const int rank = table_.RowCount(a_name);
  if (rank == 0) return;
  int rows = 0;
  for (const Tensor& part : parts) rows += part.rows;
  const int columns = parts.front().columns;
  const Tensor a = table_.Matrix(a_name, rank, columns);
  const Tensor b = table_.Matrix(stem + (is_gguf_ ? ".weight.lora_b" : ".lora_B"), rows, rank);
  if (const int limit = std::min(kMaxAdapterRank, config_.spec.hidden); rank > limit) {
    table_.Fail(Unsupported("its rank of {} is over the limit of {}", rank, limit));
  }
  if (InfoOf(a.type).block_values != 1 || InfoOf(b.type).block_values != 1) {
    table_.Fail(Unsupported("tensor '{}' is quantised; convert the adapter to F16", a.name));
  }
  if (!table_.ok()) return;

  Regrouping grid;
  if (is_gguf_ != config_.is_gguf()) grid = RegroupingOf(gguf_role, config_, layer);
  if (is_gguf_) std::swap(grid.outer, grid.inner);
  const bool moves_columns = gguf_role == "ssm_out";
  std::vector<int> ranks = OrderOf(rank, {});
  ranks.resize(RoundUp(rank, 8), -1);
  const Tensor whole{
      .adapter = std::make_shared<LowRank>(
          LowRank{Gathered(a, ranks, OrderOf(columns, moves_columns ? grid : Regrouping{}), 1),
                  Gathered(b, OrderOf(rows, moves_columns ? Regrouping{} : grid), ranks,
                           ScaleOf(a.name.substr(0, a.name.rfind(".lora_")), rank))})};
  Range own;
  for (Tensor& part : parts) {
    own = {own.end, own.end + part.rows};
    part.adapter = AdapterOfRows(whole, own, rows);
  }
  rank_ = std::max(rank_, rank);
  adapted_parts_ += static_cast<int>(parts.size());
  values_ += std::ssize(ranks) * (rows + columns);
}

absl::Status Adapter::Finish(ModelSpec& spec) const {
  ModelSpec own_totals{.family = spec.family};
  absl::Status status = table_.Finish(own_totals);
  if (table_.ok() && !status.ok()) {
    status = Unsupported(
        "{}; an adapter must be made for this model, and one that changes experts, routers, "
        "embeddings or the output head must be merged into it",
        Message(status));
  }
  RETURN_IF_ERROR(WithContext(status, file_name_));
  spec.adapter_rank = rank_;
  // Each has two products of its own, and takes its matrix's product out of a fused kernel.
  spec.layer_kernels += CeilDiv(3 * adapted_parts_, static_cast<int>(spec.layers.size()));
  spec.weight_bytes += RowBytes(TensorType::kF32, values_);
  return absl::OkStatus();
}

}  // namespace plimsoll
