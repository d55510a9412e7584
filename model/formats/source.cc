#include "model/formats/source.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "base/descriptor.h"
#include "base/status.h"
#include "model/files/damage.h"
#include "model/formats/header.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

constexpr char kIndex[] = "model.safetensors.index.json";

// A snapshot in the hub's cache, models--ORG--REPO/snapshots/COMMIT, is called ORG/REPO.
std::string FolderName(const fs::path& directory) {
  constexpr std::string_view kPrefix = "models--";
  const std::string repository = directory.parent_path().parent_path().filename();
  if (!repository.starts_with(kPrefix)) return Excerpt(directory.filename().native());
  return Excerpt(absl::StrReplaceAll(repository.substr(kPrefix.size()), {{"--", "/"}}));
}

absl::StatusOr<Source> FromDirectory(const fs::path& directory) {
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(directory, error), end; entry != end; entry.increment(error)) {
    paths.push_back(entry->path().filename());
  }
  if (error) return FileError("list", directory, error.value());

  Source source{.folder = LocalFolder(directory),
                .weights = ChooseSafetensors(directory, paths),
                .canonical = directory,
                .name = FolderName(directory)};
  const std::vector<std::string> ggufs = ModelsAmong(paths, ".gguf");
  if (source.weights.ok() || ggufs.empty()) return source;
  if (ggufs.size() > 1) {
    return InvalidArgument("{} holds {} models; name one of them: {}", directory.native(),
                           ggufs.size(), ListOf(ggufs));
  }
  return Source{.folder = std::move(source.folder),
                .weights = ggufs.front(),
                .is_gguf = true,
                .canonical = directory / ggufs.front()};
}

absl::Status NoSuchModel(const std::string& argument, const fs::path& path, int error_number) {
  const absl::Status error = FileError("open", path, error_number);
  if (!absl::IsNotFound(error)) return error;
  const bool could_be_repository =
      argument.starts_with("http") ||
      (std::ranges::count(argument, '/') == 1 && absl::ascii_isalnum(argument[0]) &&
       !argument.ends_with(".gguf"));
  if (!could_be_repository) return error;
  return NotFound("{}; for a model on the Hugging Face hub, write hf:{}", Message(error),
                  argument.starts_with("http") ? "ORG/REPO[:QUANT]" : argument);
}

}  // namespace

absl::StatusOr<Source> ResolveLocalSource(std::string_view argument) {
  if (argument.empty()) {
    return InvalidArgument("no model is named; give a GGUF file, a folder or hf:ORG/REPO[:QUANT]");
  }
  const fs::path path = ExpandHome(argument);
  std::error_code error;
  const fs::path resolved = fs::canonical(path, error);
  if (error) return NoSuchModel(std::string(argument), path, error.value());
  if (fs::is_directory(resolved, error)) return FromDirectory(resolved);

  // The file's own link is kept: in the hub's cache, its siblings lie beside the link.
  const fs::path directory =
      fs::canonical(path.has_parent_path() ? path.parent_path() : ".", error);
  if (error) return FileError("open", path, error.value());
  const std::string file = path.filename();
  if (file == "config.json" || file == kIndex) return FromDirectory(directory);
  const bool is_gguf = !absl::EndsWithIgnoreCase(file, ".safetensors");
  return Source{.folder = LocalFolder(directory),
                .weights = file,
                .is_gguf = is_gguf,
                .canonical = directory / file,
                .name = is_gguf ? "" : FolderName(directory)};
}

std::vector<std::string> ModelsAmong(const std::vector<std::string>& paths, const char* extension) {
  std::set<std::string> models;
  for (const std::string& path : paths) {
    const std::string file = absl::AsciiStrToLower(fs::path(path).filename().native());
    const bool is_accessory = file.starts_with('.') || absl::StrContains(file, "mmproj") ||
                              file.starts_with("imatrix") || file.ends_with("imatrix.gguf");
    if (file.ends_with(extension) && !is_accessory) models.insert(PartPaths(path).front());
  }
  return {models.begin(), models.end()};
}

absl::StatusOr<std::string> ChooseSafetensors(const std::string& folder,
                                              const std::vector<std::string>& paths) {
  const auto has = [&](const char* path) { return std::ranges::count(paths, path) > 0; };
  for (const char* usual : {"model.safetensors", kIndex}) {
    if (has(usual)) return usual;
  }
  if (has("adapter_config.json")) {
    return Unsupported("{} is a LoRA adapter; merge it into its base model first", folder);
  }
  std::vector<std::string> models = ModelsAmong(paths, ".safetensors");
  std::erase_if(models, [](const std::string& path) { return absl::StrContains(path, '/'); });
  if (models.size() == 1) return models.front();
  if (!models.empty()) {
    return InvalidArgument("{} has no {}, and several safetensors files: {}", folder, kIndex,
                           ListOf(models));
  }
  if (has("pytorch_model.bin") || has("pytorch_model.bin.index.json")) {
    return Unsupported(
        "{} has PyTorch weights (pytorch_model.bin), which are not supported; use "
        "safetensors or GGUF",
        folder);
  }
  return NotFound("{} holds no model: it has no .gguf or .safetensors file", folder);
}

std::string ListOf(const std::vector<std::string>& paths) {
  constexpr size_t kMaxListed = 40;
  std::string list;
  for (size_t i = 0; i < std::min(paths.size(), kMaxListed); ++i) {
    list += (i > 0 ? ", " : "") + Excerpt(paths[i]);
  }
  if (paths.size() > kMaxListed) list += fmt::format(" and {} more", paths.size() - kMaxListed);
  return list;
}

}  // namespace plimsoll
