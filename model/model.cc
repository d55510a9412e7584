#include "model/model.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/status.h"
#include "fmt/ranges.h"
#include "model/families/binder.h"
#include "model/families/drafters.h"
#include "model/families/model_config.h"
#include "model/families/ollama_keys.h"
#include "model/files/damage.h"
#include "model/files/digest.h"
#include "model/formats/config_reader.h"
#include "model/formats/gguf.h"
#include "model/formats/json.h"
#include "model/formats/ollama_store.h"
#include "model/formats/safetensors.h"
#include "model/formats/source.h"
#include "model/hub/hub.h"
#include "model/model_headers.h"

namespace plimsoll {
namespace {

constexpr const char* kTextFiles[] = {
    "config.json",         "generation_config.json", "tokenizer.json",
    "tiktoken.model",      "tokenizer_config.json",  "special_tokens_map.json",
    "chat_template.jinja", "chat_template.json",     "additional_chat_templates/tool_use.jinja",
    "modules.json",        "1_Pooling/config.json"};

// A model's headers, and the files that a copy of it consists of.
struct Contents {
  ModelHeaders model_headers;
  std::vector<std::string> paths;
};

absl::StatusOr<Contents> ReadGguf(const Folder& folder, const std::string& weights) {
  ASSIGN_OR_RETURN(GgufParts parts, ReadGgufParts(folder, weights));
  Header& first = parts.headers.front();
  if (first.tensors.empty() && parts.headers.size() == 1) {
    return InvalidArgument("{} holds no weights, only metadata or a vocabulary",
                           first.file->name());
  }
  if (ConfigReader(first.metadata).HasSection("prism.hadamard")) {
    return Unsupported(
        "{} has prism.hadamard keys: its weights need rotated activations, which are not "
        "supported; "
        "use another quantisation of the model",
        first.file->name());
  }
  TranslateOllamaHeader(first);
  ModelHeaders model_headers{.is_gguf = true, .settings_file = first.file->name()};
  for (auto& [key, value] : first.metadata.values) {
    if (!key.starts_with("tokenizer."))
      model_headers.settings.values.emplace(key, std::move(value));
  }
  model_headers.headers = std::move(parts.headers);
  for (Header& header : model_headers.headers) header.metadata = {};
  return Contents{std::move(model_headers), std::move(parts.paths)};
}

absl::StatusOr<ModelConfig> ConfigOf(const ModelHeaders& model_headers) {
  auto model_config =
      (model_headers.is_gguf ? ConfigFromGguf : ConfigFromJson)(model_headers.settings);
  RETURN_IF_ERROR(WithContext(model_config.status(), model_headers.settings_file));
  return model_config;
}

// GPTQ's tools once kept their settings in a file of their own.
absl::Status AddSeparateGptqSettings(const Folder& folder, Contents& contents) {
  constexpr char kPath[] = "quantize_config.json";
  const auto is_packed = [](const Header& header) {
    return std::ranges::any_of(header.tensors, [](const StoredTensor& tensor) {
      return tensor.name.ends_with(".qweight");
    });
  };
  Metadata& settings = contents.model_headers.settings;
  if (ConfigReader(settings).HasSection("quantization_config") ||
      std::ranges::none_of(contents.model_headers.headers, is_packed)) {
    return absl::OkStatus();
  }
  const auto file = folder.Open(kPath);
  RETURN_IF_ERROR(WithContext(
      file.status(),
      "packed weights need GPTQ's settings, and config.json has no quantization_config"));
  ASSIGN_OR_RETURN(const std::string text, ReadWhole(**file));
  ASSIGN_OR_RETURN(Metadata config, FlattenJson((*file)->name(), text));
  config.values.emplace("quant_method", std::string("gptq"));
  RETURN_IF_ERROR(WithContext(ReadQuantization(config, "").status(), (*file)->name()));
  for (const auto& [key, value] : config.values)
    settings.values["quantization_config." + key] = value;
  contents.paths.emplace_back(kPath);
  return absl::OkStatus();
}

absl::StatusOr<Contents> ReadSafetensors(const Folder& folder, const std::string& weights) {
  const auto file = folder.Open("config.json");
  RETURN_IF_ERROR(WithContext(file.status(), "safetensors weights need their config.json"));
  Contents contents{.model_headers = {.settings_file = (*file)->name()}};
  ModelHeaders& model_headers = contents.model_headers;
  ASSIGN_OR_RETURN(const std::string text, ReadWhole(**file));
  ASSIGN_OR_RETURN(model_headers.settings, FlattenJson((*file)->name(), text));
  RETURN_IF_ERROR(ConfigOf(model_headers).status());  // Before many headers are read in vain.

  ASSIGN_OR_RETURN(contents.paths, SafetensorsPaths(folder, weights));
  ASSIGN_OR_RETURN(model_headers.headers,
                   ReadHeaders(folder, contents.paths, ReadSafetensorsHeader));
  RETURN_IF_ERROR(AddSeparateGptqSettings(folder, contents));
  if (weights.ends_with(".json")) contents.paths.push_back(weights);
  contents.paths.insert(contents.paths.begin(), std::begin(kTextFiles), std::end(kTextFiles));
  return contents;
}

absl::StatusOr<Contents> ReadContents(const Source& source) {
  RETURN_IF_ERROR(source.weights.status());
  return (source.is_gguf ? ReadGguf : ReadSafetensors)(*source.folder, *source.weights);
}

// Returns Model::draft_source.
absl::StatusOr<std::string> AddDraft(std::string_view argument, ModelHeaders& model_headers) {
  ASSIGN_OR_RETURN(const Source source, ResolveSource(argument));
  ASSIGN_OR_RETURN(Contents contents, ReadContents(source));
  ModelHeaders& draft = contents.model_headers;
  for (auto& [key, value] : draft.settings.values) {
    if (key == "_name_or_path" || key == "transformers_version") continue;
    model_headers.settings.values[kDraftSettings + key] = std::move(value);
  }
  model_headers.draft_files = static_cast<int>(draft.headers.size());
  model_headers.draft_is_gguf = draft.is_gguf;
  std::ranges::move(draft.headers, std::back_inserter(model_headers.headers));
  return source.canonical;
}

// Returns Model::adapter_source.
absl::StatusOr<std::string> AddAdapter(std::string_view path, ModelHeaders& model_headers) {
  if (IsHubSource(path)) {
    return InvalidArgument("an adapter must be on this host; download it, and give its path");
  }
  ASSIGN_OR_RETURN(const Source source, ResolveLocalSource(path));
  Metadata settings;
  if (!source.is_gguf) {
    const auto config = source.folder->Open("adapter_config.json");
    RETURN_IF_ERROR(WithContext(config.status(), "a PEFT adapter needs its adapter_config.json"));
    ASSIGN_OR_RETURN(const std::string text, ReadWhole(**config));
    ASSIGN_OR_RETURN(settings, FlattenJson((*config)->name(), text));
  }
  const std::string weights = source.weights.value_or("adapter_model.safetensors");
  ASSIGN_OR_RETURN(const std::shared_ptr<const File> file, source.folder->Open(weights));
  ASSIGN_OR_RETURN(Header header, (source.is_gguf ? ReadGgufHeader : ReadSafetensorsHeader)(file));
  if (source.is_gguf) settings = std::exchange(header.metadata, {});
  header.metadata = {};
  for (auto& [key, value] : settings.values) {
    model_headers.settings.values[kAdapterSettings + key] = std::move(value);
  }
  model_headers.headers.push_back(std::move(header));
  model_headers.adapter = source.is_gguf ? AdapterFormat::kGguf : AdapterFormat::kPeft;
  return source.canonical;
}

// Covers what config.json means and not how it is spelled, so that a copy with other line endings
// is the same model.
std::string Fingerprint(const ModelHeaders& model_headers) {
  Digest digest;
  for (const Header& header : model_headers.headers) {
    digest.Add(fmt::format("{} {}\n", header.digest, header.file->size()));
  }
  for (const auto& [key, value] : model_headers.settings.values) {
    if (key == "_name_or_path" || key == "transformers_version") continue;
    digest.Add(key);
    std::visit([&digest](const auto& held) { digest.Add(fmt::format("={}\n", held)); }, value);
  }
  return digest.Finish();
}

}  // namespace

// What is on disk comes first, so a model that Ollama pulled from hf.co is not downloaded again.
absl::StatusOr<Source> ResolveSource(std::string_view argument) {
  std::error_code error;
  if (std::filesystem::exists(argument, error)) return ResolveLocalSource(argument);
  ASSIGN_OR_RETURN(std::optional<Source> ollama, FindOllamaModel(argument));
  if (ollama) return *std::move(ollama);
  return IsHubSource(argument) ? ResolveHubSource(argument) : ResolveLocalSource(argument);
}

absl::StatusOr<Model> BindModel(ModelHeaders model_headers) {
  ASSIGN_OR_RETURN(const ModelConfig model_config, ConfigOf(model_headers));
  Model model;
  ASSIGN_OR_RETURN(model.spec, BindTensors(model_config, model_headers));
  RETURN_IF_ERROR(BindDrafter(model_config, model_headers, model.spec));
  for (const Header& header : model_headers.headers) model.files.push_back(header.file);
  model.fingerprint = Fingerprint(model_headers);
  model.model_headers = std::make_shared<const ModelHeaders>(std::move(model_headers));
  return model;
}

absl::StatusOr<Model> OpenModel(std::string_view source, std::string_view adapter,
                                std::string_view draft) {
  ASSIGN_OR_RETURN(const Source resolved, ResolveSource(source));
  return OpenResolved(resolved, adapter, draft);
}

absl::StatusOr<Model> OpenResolved(const Source& resolved, std::string_view adapter,
                                   std::string_view draft) {
  if (!adapter.empty() && !resolved.adapter.empty()) {
    return InvalidArgument("{} has a LoRA adapter of its own; leave out --lora", resolved.name);
  }
  if (adapter.empty()) adapter = resolved.adapter;
  ASSIGN_OR_RETURN(Contents contents, ReadContents(resolved));
  absl::StatusOr<std::string> draft_source = "";
  if (!draft.empty()) draft_source = AddDraft(draft, contents.model_headers);
  RETURN_IF_ERROR(WithContext(draft_source.status(), "--draft"));
  absl::StatusOr<std::string> adapter_source = "";
  if (!adapter.empty()) adapter_source = AddAdapter(adapter, contents.model_headers);
  RETURN_IF_ERROR(WithContext(adapter_source.status(), "the LoRA adapter"));
  ASSIGN_OR_RETURN(Model model, BindModel(std::move(contents.model_headers)));
  model.adapter_source = *std::move(adapter_source);
  model.draft_source = *std::move(draft_source);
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
  ASSIGN_OR_RETURN(const Source resolved, ResolveSource(source));
  ASSIGN_OR_RETURN(Contents contents, ReadContents(resolved));
  // Nothing is downloaded of a model that would then be refused.
  RETURN_IF_ERROR(BindModel(std::move(contents.model_headers)).status());
  return resolved.folder->Fetch(contents.paths, progress);
}

absl::StatusOr<TextAssets> ReadTextAssets(std::string_view source) {
  ASSIGN_OR_RETURN(const Source resolved, ResolveSource(source));
  return ReadResolvedText(resolved);
}

absl::StatusOr<TextAssets> ReadResolvedText(const Source& resolved) {
  if (resolved.is_gguf) {
    ASSIGN_OR_RETURN(Header header, ReadFirstGgufPart(*resolved.folder, *resolved.weights));
    TranslateOllamaHeader(header);
    TextAssets assets{.origin = header.file->name(), .gguf = std::move(header.metadata)};
    for (const auto& [key, path] : resolved.text_paths) {
      ASSIGN_OR_RETURN(const std::shared_ptr<const File> file, resolved.folder->Open(path));
      ASSIGN_OR_RETURN(assets.files[key], ReadWhole(*file));
    }
    return assets;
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
