#include "text/pooling.h"

#include <string>
#include <vector>

#include "base/status.h"
#include "fmt/format.h"
#include "model/files/damage.h"
#include "model/formats/json.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

absl::Status UnsupportedPooling(std::string_view name) {
  return Unsupported(
      "this model pools its tokens by '{}'; only the last token and the mean are supported",
      Excerpt(name));
}

absl::StatusOr<Pooling> ReadGgufPooling(const Metadata& gguf) {
  const auto* architecture = gguf.Find<std::string>("general.architecture");
  const auto* type = architecture ? gguf.Find<int64_t>(*architecture + ".pooling_type") : nullptr;
  switch (type != nullptr ? *type : 0) {
    case 0:
      return Pooling::kUnstated;
    case 1:
      return Pooling::kMean;
    case 2:
      return UnsupportedPooling("cls");
    case 3:
      return Pooling::kLastToken;
    case 4:
      return Unsupported("this model is a reranker, and gives no embeddings; use /v1/rerank");
    default:
      return UnsupportedPooling(std::to_string(*type));
  }
}

// Empty if the model has no such file.
absl::StatusOr<Metadata> ReadSettingsFile(const TextAssets& assets, std::string_view name) {
  const auto file = assets.files.find(name);
  return file == assets.files.end() ? Metadata() : FlattenJson(name, file->second);
}

// Any step but these would change the vectors.
absl::Status CheckModules(const TextAssets& assets) {
  const auto file = assets.files.find("modules.json");
  if (file == assets.files.end()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const nlohmann::json modules, ParseJson(file->first, file->second));
  for (const nlohmann::json& module : modules) {
    const auto type = module.find("type");
    const std::string path =
        type != module.end() && type->is_string() ? type->get<std::string>() : "";
    const std::string name = path.substr(path.rfind('.') + 1);
    if (name != "Transformer" && name != "Pooling" && name != "Normalize") {
      return Unsupported("this model's modules.json has a step '{}', which is not supported",
                         Excerpt(name));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Pooling> ReadPooling(const TextAssets& assets) {
  if (assets.gguf) return ReadGgufPooling(*assets.gguf);
  ASSIGN_OR_RETURN(const Metadata config, ReadSettingsFile(assets, "config.json"));
  if (const bool* is_causal = config.Find<bool>("is_causal"); is_causal != nullptr && !*is_causal) {
    return Unsupported(
        "this model embeds with attention in both directions (is_causal is false), "
        "which is not supported");
  }
  RETURN_IF_ERROR(CheckModules(assets));
  ASSIGN_OR_RETURN(const Metadata settings, ReadSettingsFile(assets, "1_Pooling/config.json"));
  // Older files have a flag for each mode, and newer ones the modes' names.
  constexpr std::string_view kFlagPrefix = "pooling_mode_";
  std::vector<std::string> modes;
  if (const auto* names = settings.Find<std::vector<std::string>>("pooling_mode")) modes = *names;
  if (const auto* name = settings.Find<std::string>("pooling_mode")) modes = {*name};
  for (const auto& [key, value] : settings.values) {
    if (key.starts_with(kFlagPrefix) && value == Metadata::Value(true)) {
      modes.push_back(key.substr(kFlagPrefix.size()));
    }
  }
  const std::string mode = fmt::format("{}", fmt::join(modes, " and "));
  if (mode.empty()) return Pooling::kUnstated;
  if (mode == "lasttoken") return Pooling::kLastToken;
  if (mode == "mean" || mode == "mean_tokens") return Pooling::kMean;
  return UnsupportedPooling(mode);
}

}  // namespace plimsoll
