#include "model/families/quantization.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "fmt/ranges.h"
#include "model/families/config_rules.h"
#include "model/files/damage.h"
#include "model/formats/config_reader.h"

namespace plimsoll {
namespace {

class QuantizationReader {
 public:
  QuantizationReader(const Metadata& config, const std::string& prefix)
      : config_(config), prefix_(prefix), settings_(config, prefix) {}

  absl::StatusOr<Quantization> Read() {
    const std::string method = settings_.Text("quant_method", "no quant_method");
    const std::string lower = absl::AsciiStrToLower(method);
    if (lower == "gptq") {
      ReadGptq();
    } else if (lower == "awq") {
      ReadAwq();
    } else if (lower == "auto-round") {
      ReadAutoRound();
    } else if (lower == "compressed-tensors") {
      ReadCompressedTensors();
    } else if (lower == "fp8") {
      out_.name = "FP8";
      AddBlockShape("weight_block_size");
    } else if (lower == "mxfp4") {
      out_.name = "MXFP4";
    } else {
      return Unsupported(
          "the quantisation method ({}) is not supported; use GPTQ, AWQ, AutoRound, "
          "compressed-tensors, FP8, MXFP4, F32, F16 or BF16 safetensors, or a GGUF",
          Excerpt(method));
    }
    for (const char* rotation : {"transform_config", "rotation_config", "spinquant_config"}) {
      if (!settings_.HasSection(rotation)) continue;
      settings_.Fail(Unsupported(
          "{} weights with a {} need rotated activations, which are not supported; use a "
          "checkpoint without one",
          out_.name, rotation));
    }
    RETURN_IF_ERROR(settings_.status());
    return out_;
  }

 private:
  void ReadGptq() {
    out_.name = "GPTQ";
    out_.bits = {Bits("bits")};
    const std::string format =
        settings_.Flag("is_marlin_format", false)
            ? "marlin"
            : settings_.Text("checkpoint_format", settings_.Text("format", "gptq"));
    RequireFormat(format, {"gptq", "gptq_v2"});
    AddGroupSize("group_size");
    // Static groups are formed before the columns are ordered.
    out_.act_order = settings_.Flag("desc_act", false) && !settings_.Flag("static_groups", false) &&
                     !out_.group_columns.empty();
    out_.symmetric = settings_.Flag("sym", true);
    out_.zeros_lack_one = format == "gptq";
  }

  void ReadAwq() {
    out_.name = "AWQ";
    out_.is_awq = true;
    out_.bits = {Bits("bits")};
    RequireFormat(settings_.Text("version", settings_.Text("format", "gemm")), {"gemm"});
    AddGroupSize("group_size");
    out_.symmetric = !settings_.Flag("zero_point", true);
  }

  void ReadAutoRound() {
    out_.name = "AutoRound";
    const std::string format = settings_.Text("packing_format", "auto_round:auto_gptq");
    RequireFormat(format, {"auto_round:auto_gptq", "auto_round:auto_awq", "auto_round:gptqmodel",
                           "auto_round"});
    RequireFormat(settings_.Text("data_type", "int"), {"int", "int_sym", "int_asym"});
    out_.is_awq = format == "auto_round:auto_awq";
    out_.zeros_lack_one = format == "auto_round:auto_gptq";
    out_.bits = {Bits("bits")};
    AddGroupSize("group_size");
    out_.symmetric = settings_.Flag("sym", true);
    for (const std::string& key : KeysOf("extra_config.", ".bits")) {
      if (settings_.Number(key) < 16) out_.bits.insert(Bits(key));
    }
    for (const std::string& key : KeysOf("extra_config.", ".group_size")) AddGroupSize(key);
    for (const std::string& key : KeysOf("extra_config.", ".sym")) {
      out_.symmetric = out_.symmetric && settings_.Flag(key, true);
    }
  }

  // What the settings say of activations and of the KV cache is for other engines' kernels.
  void ReadCompressedTensors() {
    out_.name = "compressed-tensors";
    RequireFormat(settings_.Text("format"),
                  {"pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized",
                   "float-quantized", "naive-quantized", "mixed-precision"});
    RequireFormat(settings_.Text("sparsity_config.format", "dense"), {"dense"});
    out_.bits.clear();
    constexpr std::string_view kBits = "num_bits";
    for (const std::string& key : KeysOf("config_groups.", ".weights.num_bits")) {
      const std::string weights = key.substr(0, key.size() - kBits.size());
      out_.bits.insert(Bits(key));
      if (settings_.Text(weights + "type", "int") == "int") AddGroupSize(weights + "group_size");
      AddBlockShape(weights + "block_structure");
      const auto* order = config_.Find<std::string>(prefix_ + weights + "actorder");
      if (order != nullptr && (*order == "group" || *order == "dynamic")) {
        settings_.Fail(Unsupported(
            "compressed-tensors with actorder '{}' is not supported; use a checkpoint with "
            "actorder 'weight' or none",
            *order));
      }
    }
  }

  // Those in a section that end so, and are not null.
  std::vector<std::string> KeysOf(std::string_view section, std::string_view ending) const {
    const std::string start = prefix_ + std::string(section);
    std::vector<std::string> keys;
    for (auto entry = config_.values.lower_bound(start);
         entry != config_.values.end() && entry->first.starts_with(start); ++entry) {
      std::string key = entry->first.substr(prefix_.size());
      if (key.ends_with(ending) && settings_.Has(key)) keys.push_back(std::move(key));
    }
    return keys;
  }

  void RequireFormat(const std::string& format, std::initializer_list<std::string_view> known) {
    if (std::ranges::count(known, absl::AsciiStrToLower(format)) > 0) return;
    settings_.Fail(Unsupported("the {} format '{}' is not supported; use {}", out_.name,
                               Excerpt(format), fmt::join(known, " or ")));
  }

  int Bits(const std::string& key) {
    const double bits = settings_.Number(key);
    if (bits == 4 || (bits == 8 && !out_.is_awq)) return static_cast<int>(bits);
    settings_.Fail(Unsupported("{}-bit {} is not supported; only {}", bits, out_.name,
                               out_.is_awq ? "4-bit is" : "4-bit and 8-bit are"));
    return 4;
  }

  void AddGroupSize(const std::string& key) {
    const auto* stated = config_.Find<int64_t>(prefix_ + key);
    if (!settings_.Has(key) || (stated != nullptr && *stated == -1)) return;
    const int size = settings_.Count(key, kMaxWidth);
    if (size % 32 != 0) {
      settings_.Fail(Unsupported(
          "{} group size {} is not supported; it must be -1 or a multiple of 32", out_.name, size));
    }
    out_.group_columns.insert(size);
  }

  void AddBlockShape(const std::string& key) {
    if (!settings_.Has(key)) return;
    const std::vector<double> sides = settings_.Numbers(key);
    const auto is_side = [](double side) { return side >= 1 && side <= kMaxWidth; };
    if (sides.size() != 2 || !std::ranges::all_of(sides, is_side)) {
      return settings_.Fail(
          InvalidArgument("{}{} must be a block's rows and columns", prefix_, Excerpt(key)));
    }
    out_.group_rows.insert(static_cast<int>(sides[0]));
    out_.group_columns.insert(static_cast<int>(sides[1]));
  }

  const Metadata& config_;
  const std::string& prefix_;
  ConfigReader settings_;
  Quantization out_;
};

}  // namespace

absl::StatusOr<Quantization> ReadQuantization(const Metadata& config, const std::string& prefix) {
  return QuantizationReader(config, prefix).Read();
}

}  // namespace plimsoll
