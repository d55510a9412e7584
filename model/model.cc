#include "model/model.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/status.h"
#include "fmt/ranges.h"
#include "model/binding.h"
#include "model/blueprint.h"
#include "model/damage.h"
#include "model/digest.h"
#include "model/gguf.h"
#include "model/hub/hub.h"
#include "model/json.h"
#include "model/outline.h"
#include "model/safetensors.h"
#include "model/settings.h"
#include "model/source.h"

namespace plimsoll {
namespace {

constexpr const char* kTextFiles[] = {
    "config.json",           "generation_config.json",  "tokenizer.json",
    "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
    "chat_template.json"};

// A model's headers, and the files that a copy of it consists of.
struct Contents {
  Blueprint blueprint;
  std::vector<std::string> paths;
};

absl::StatusOr<Source> Resolve(std::string_view source) {
  return IsHubSource(source) ? ResolveHubSource(source) : ResolveLocalSource(source);
}

absl::StatusOr<Contents> ReadGguf(const Folder& folder, const std::string& weights) {
  ASSIGN_OR_RETURN(GgufParts parts, ReadGgufParts(folder, weights));
  Header& first = parts.headers.front();
  if (first.tensors.empty() && parts.headers.size() == 1) {
    return InvalidArgument("{} holds no weights, only metadata or a vocabulary",
                           first.file->name());
  }
  Blueprint blueprint{.is_gguf = true, .settings_file = first.file->name()};
  for (auto& [key, value] : first.metadata.values) {
    if (!key.starts_with("tokenizer.")) blueprint.settings.values.emplace(key, std::move(value));
  }
  blueprint.headers = std::move(parts.headers);
  for (Header& header : blueprint.headers) header.metadata = {};
  return Contents{std::move(blueprint), std::move(parts.paths)};
}

absl::StatusOr<Outline> OutlineOf(const Blueprint& blueprint) {
  auto outline = (blueprint.is_gguf ? OutlineFromGguf : OutlineFromConfig)(blueprint.settings);
  RETURN_IF_ERROR(WithContext(outline.status(), blueprint.settings_file));
  return outline;
}

// GPTQ's tools once kept their settings in a file of their own.
absl::Status AddSeparateGptqSettings(const Folder& folder, Contents& contents) {
  constexpr char kPath[] = "quantize_config.json";
  const auto is_packed = [](const Header& header) {
    return std::ranges::any_of(header.tensors, [](const StoredTensor& tensor) {
      return tensor.name.ends_with(".qweight");
    });
  };
  Metadata& settings = contents.blueprint.settings;
  if (Settings(settings).HasSection("quantization_config") ||
      std::ranges::none_of(contents.blueprint.headers, is_packed)) {
    return absl::OkStatus();
  }
  const auto file = folder.Open(kPath);
  RETURN_IF_ERROR(WithContext(
      file.status(),
      "packed weights need GPTQ's settings, and config.json has no quantization_config"));
  ASSIGN_OR_RETURN(const std::string text, ReadWhole(**file));
  ASSIGN_OR_RETURN(Metadata config, FlattenJson((*file)->name(), text));
  config.values.emplace("quant_method", std::string("gptq"));
  RETURN_IF_ERROR(WithContext(ReadGptqSettings(config, "").status(), (*file)->name()));
  for (const auto& [key, value] : config.values)
    settings.values["quantization_config." + key] = value;
  contents.paths.emplace_back(kPath);
  return absl::OkStatus();
}

absl::StatusOr<Contents> ReadSafetensors(const Folder& folder, const std::string& weights) {
  const auto file = folder.Open("config.json");
  RETURN_IF_ERROR(WithContext(file.status(), "safetensors weights need their config.json"));
  Contents contents{.blueprint = {.settings_file = (*file)->name()}};
  Blueprint& blueprint = contents.blueprint;
  ASSIGN_OR_RETURN(const std::string text, ReadWhole(**file));
  ASSIGN_OR_RETURN(blueprint.settings, FlattenJson((*file)->name(), text));
  RETURN_IF_ERROR(OutlineOf(blueprint).status());  // Before many headers are read in vain.

  ASSIGN_OR_RETURN(contents.paths, SafetensorsPaths(folder, weights));
  ASSIGN_OR_RETURN(blueprint.headers, ReadHeaders(folder, contents.paths, ReadSafetensorsHeader));
  RETURN_IF_ERROR(AddSeparateGptqSettings(folder, contents));
  if (weights.ends_with(".json")) contents.paths.push_back(weights);
  contents.paths.insert(contents.paths.begin(), std::begin(kTextFiles), std::end(kTextFiles));
  return contents;
}

absl::StatusOr<Contents> ReadContents(const Source& source) {
  RETURN_IF_ERROR(source.weights.status());
  return (source.is_gguf ? ReadGguf : ReadSafetensors)(*source.folder, *source.weights);
}

// Covers what config.json means and not how it is spelled, so that a copy with other line endings
// is the same model.
std::string Fingerprint(const Blueprint& blueprint) {
  Digest digest;
  for (const Header& header : blueprint.headers) {
    digest.Add(fmt::format("{} {}\n", header.digest, header.file->size()));
  }
  for (const auto& [key, value] : blueprint.settings.values) {
    if (key == "_name_or_path" || key == "transformers_version") continue;
    digest.Add(key);
    std::visit([&digest](const auto& held) { digest.Add(fmt::format("={}\n", held)); }, value);
  }
  return digest.Finish();
}

}  // namespace

absl::StatusOr<Model> BindModel(Blueprint blueprint) {
  ASSIGN_OR_RETURN(const Outline outline, OutlineOf(blueprint));
  Model model;
  ASSIGN_OR_RETURN(model.spec, BindTensors(outline, blueprint.headers));
  for (const Header& header : blueprint.headers) model.files.push_back(header.file);
  model.fingerprint = Fingerprint(blueprint);
  model.blueprint = std::make_shared<const Blueprint>(std::move(blueprint));
  return model;
}

absl::StatusOr<Model> OpenModel(std::string_view source) {
  ASSIGN_OR_RETURN(const Source resolved, Resolve(source));
  return OpenResolved(resolved);
}

absl::StatusOr<Model> OpenResolved(const Source& resolved) {
  ASSIGN_OR_RETURN(Contents contents, ReadContents(resolved));
  ASSIGN_OR_RETURN(Model model, BindModel(std::move(contents.blueprint)));
  model.source = resolved.canonical;
  if (!resolved.name.empty()) {
    model.spec.name = resolved.name;
  } else if (model.spec.name.empty() && resolved.is_gguf) {
    model.spec.name = Excerpt(std::filesystem::path(contents.paths.front()).stem().native());
  }
  return model;
}

absl::Status FetchModel(std::string_view source, const ProgressCallback& progress) {
  if (!IsHubSource(source)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Source resolved, Resolve(source));
  ASSIGN_OR_RETURN(Contents contents, ReadContents(resolved));
  // Nothing is downloaded of a model that would then be refused.
  RETURN_IF_ERROR(BindModel(std::move(contents.blueprint)).status());
  return resolved.folder->Fetch(contents.paths, progress);
}

absl::StatusOr<TextAssets> ReadTextAssets(std::string_view source) {
  ASSIGN_OR_RETURN(const Source resolved, Resolve(source));
  if (resolved.is_gguf) {
    ASSIGN_OR_RETURN(Header header, ReadFirstGgufPart(*resolved.folder, *resolved.weights));
    return TextAssets{.origin = header.file->name(), .gguf = std::move(header.metadata)};
  }
  TextAssets assets{.origin = resolved.folder->name()};
  for (const char* path : kTextFiles) {
    const auto file = resolved.folder->Open(path);
    if (absl::IsNotFound(file.status())) continue;
    RETURN_IF_ERROR(file.status());
    ASSIGN_OR_RETURN(assets.files[path], ReadWhole(**file));
  }
  if (assets.files.empty()) RETURN_IF_ERROR(resolved.weights.status());
  return assets;
}

}  // namespace plimsoll
