#include "model/families/gptq.h"

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "model/families/config_rules.h"
#include "model/files/damage.h"
#include "model/formats/config_reader.h"

namespace plimsoll {

absl::StatusOr<GptqSettings> ReadGptqSettings(const Metadata& config, const std::string& prefix) {
  ConfigReader settings(config, prefix);
  const std::string method = settings.Text("quant_method", "no quant_method");
  if (absl::AsciiStrToLower(method) != "gptq") {
    return Unsupported(
        "the quantisation method ({}) is not supported; use 4-bit GPTQ, F32, F16 or BF16 "
        "safetensors, or a GGUF",
        Excerpt(method));
  }
  if (const double bits = settings.Number("bits"); bits != 4) {
    settings.Fail(Unsupported("{}-bit GPTQ is not supported; only 4-bit is", bits));
  }
  const std::string format =
      settings.Flag("is_marlin_format", false)
          ? "marlin"
          : settings.Text("checkpoint_format", settings.Text("format", "gptq"));
  if (format != "gptq" && format != "gptq_v2") {
    settings.Fail(Unsupported("the GPTQ format '{}' is not supported; gptq and gptq_v2 are",
                              Excerpt(format)));
  }
  const auto* stated_size = config.Find<int64_t>(prefix + "group_size");
  const bool has_groups = settings.Has("group_size") && !(stated_size && *stated_size == -1);
  const int group_size = has_groups ? settings.Count("group_size", kMaxWidth) : 0;
  if (group_size % 32 != 0) {
    settings.Fail(Unsupported(
        "GPTQ group size {} is not supported; it must be -1 or a multiple of 32", group_size));
  }
  // Static groups are formed before the columns are ordered.
  const GptqSettings gptq{
      .group_size = group_size,
      .act_order = settings.Flag("desc_act", false) && !settings.Flag("static_groups", false),
      .symmetric = settings.Flag("sym", true),
      .zeros_lack_one = format == "gptq"};
  RETURN_IF_ERROR(settings.status());
  return gptq;
}

}  // namespace plimsoll
