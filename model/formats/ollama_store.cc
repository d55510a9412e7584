#include "model/formats/ollama_store.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "model/files/damage.h"
#include "model/formats/json.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

constexpr char kOllamaHost[] = "registry.ollama.ai";
constexpr char kOllamaNamespace[] = "library";
constexpr char kWeightsLayer[] = "application/vnd.ollama.image.model";
constexpr char kAdapterLayer[] = "application/vnd.ollama.image.adapter";

// A user's own, and then those of the service as Ollama's installer and distributions set it up.
std::vector<fs::path> OllamaStores() {
  const char* chosen = std::getenv("OLLAMA_MODELS");
  if (chosen != nullptr && *chosen != '\0') return {ExpandHome(chosen)};
  return {ExpandHome("~/.ollama/models"), "/usr/share/ollama/.ollama/models",
          "/var/lib/ollama/.ollama/models", "/var/lib/ollama", "/var/snap/ollama/common/models"};
}

// Host, namespace, model and tag, which is also the manifest's path. Empty if `name` is no name.
std::vector<std::string> ManifestSteps(std::string_view name) {
  std::vector<std::string> steps = absl::StrSplit(std::string(name), '/');
  const std::vector<std::string> last = absl::StrSplit(steps.back(), absl::MaxSplits(':', 1));
  steps.back() = last.front();
  steps.push_back(last.size() > 1 ? last.back() : "latest");
  if (steps.size() == 2) steps.insert(steps.begin(), kOllamaNamespace);
  if (steps.size() == 3) steps.insert(steps.begin(), kOllamaHost);
  if (steps.size() != 4 || !StaysInside(absl::StrJoin(steps, "/"))) return {};
  return steps;
}

std::optional<fs::path> FindIgnoringCase(fs::path path, const std::vector<std::string>& steps) {
  for (const std::string& step : steps) {
    std::error_code error;
    fs::path next = path / step;
    for (fs::directory_iterator entry(path, error), end; entry != end && !fs::exists(next, error);
         entry.increment(error)) {
      if (absl::EqualsIgnoreCase(entry->path().filename().native(), step)) next = entry->path();
    }
    if (!fs::exists(next, error)) return std::nullopt;
    path = next;
  }
  return path;
}

// As `ollama list` shows it.
std::string ShortOllamaName(const fs::path& store, const fs::path& manifest) {
  const std::string path = manifest.parent_path().lexically_relative(store / "manifests");
  absl::string_view name = path;
  if (absl::ConsumePrefix(&name, fmt::format("{}/", kOllamaHost))) {
    absl::ConsumePrefix(&name, fmt::format("{}/", kOllamaNamespace));
  }
  return Excerpt(fmt::format("{}:{}", std::string(name), manifest.filename().native()));
}

absl::StatusOr<Source> ReadManifest(const fs::path& store, const fs::path& path) {
  ASSIGN_OR_RETURN(const std::shared_ptr<const File> file, OpenLocalFile(path));
  ASSIGN_OR_RETURN(const std::string text, ReadWhole(*file));
  ASSIGN_OR_RETURN(const nlohmann::json manifest, ParseJson(path.native(), text));
  const fs::path blobs = fs::absolute(store / "blobs").lexically_normal();
  Source source{
      .folder = LocalFolder(blobs),
      .weights = Unsupported("it has no GGUF on this host: it runs in Ollama's cloud, or on MLX"),
      .is_gguf = true,
      .name = ShortOllamaName(store, path)};
  try {
    for (const nlohmann::json& layer : manifest.value("layers", nlohmann::json())) {
      const auto type = layer.at("mediaType").get<std::string>();
      const std::string blob =
          absl::StrReplaceAll(layer.at("digest").get<std::string>(), {{":", "-"}, {"/", "-"}});
      if (type == kAdapterLayer) {
        if (!source.adapter.empty())
          return Unsupported("it has several LoRA adapters; one is the limit");
        source.adapter = blobs / blob;
      }
      if (type == kWeightsLayer && !source.weights.ok()) source.weights = blob;
      if (type == kOllamaParameters || type == kOllamaSystem || type == kOllamaMessages) {
        source.text_paths[type] = blob;
      }
    }
  } catch (const nlohmann::json::exception& error) {
    return InvalidArgument("{} is malformed: {}", path.native(), error.what());
  }
  RETURN_IF_ERROR(source.weights.status());
  const absl::Status opened = source.folder->Open(*source.weights).status();
  if (absl::IsNotFound(opened)) return NotFound("{}; `ollama pull` it again", Message(opened));
  source.canonical = blobs / *source.weights;
  return source;
}

}  // namespace

absl::StatusOr<std::optional<Source>> FindOllamaModel(std::string_view name) {
  const std::vector<std::string> steps = ManifestSteps(name);
  if (steps.empty()) return std::nullopt;
  for (const fs::path& store : OllamaStores()) {
    const std::optional<fs::path> manifest = FindIgnoringCase(store / "manifests", steps);
    if (!manifest) continue;
    absl::StatusOr<Source> source = ReadManifest(store, *manifest);
    RETURN_IF_ERROR(WithContext(source.status(), fmt::format("Ollama's {}", Excerpt(name))));
    return std::optional(*std::move(source));
  }
  return std::nullopt;
}

std::string DescribeOllamaStores(std::string_view name) {
  if (ManifestSteps(name).empty() || absl::EndsWithIgnoreCase(std::string(name), ".gguf"))
    return "";
  std::vector<std::string> names;
  std::string unreadable;
  for (const fs::path& store : OllamaStores()) {
    std::error_code error;
    fs::recursive_directory_iterator entry(store / "manifests", error);
    if (error == std::errc::permission_denied) unreadable = store;
    for (; entry != fs::recursive_directory_iterator(); entry.increment(error)) {
      if (entry.depth() == 3) names.push_back(ShortOllamaName(store, entry->path()));
    }
  }
  std::ranges::sort(names);
  if (!unreadable.empty()) {
    return fmt::format("Ollama's store {} is closed to this user, who could join the group ollama",
                       unreadable);
  }
  if (!names.empty()) return fmt::format("Ollama has {}", ListOf(names));
  if (name.find(':') == std::string::npos || name.find('/') != std::string::npos) return "";
  return "for a model of Ollama's, `ollama pull` it, or set OLLAMA_MODELS to the store that has it";
}

}  // namespace plimsoll
