#include "model/formats/source.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "base/descriptor.h"
#include "base/status.h"
#include "model/files/damage.h"
#include "model/formats/file_names.h"
#include "model/formats/ollama_store.h"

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

// The paths of what lies in `directory`, and up to `depth` folders below, relative to it.
absl::StatusOr<std::vector<std::string>> ListDirectory(const fs::path& directory, int depth = 0) {
  constexpr size_t kMaxListedBelow = 10'000;
  std::vector<std::string> paths;
  std::error_code error;
  const auto options =
      depth > 0 ? fs::directory_options::skip_permission_denied : fs::directory_options::none;
  for (fs::recursive_directory_iterator entry(directory, options, error), end; entry != end;
       entry.increment(error)) {
    paths.push_back(entry->path().lexically_relative(directory));
    if (entry.depth() >= depth || paths.size() > kMaxListedBelow) entry.disable_recursion_pending();
  }
  if (error) return FileError("list", directory, error.value());
  return paths;
}

// An error if `path` is the name of a file that lies there only in pieces.
absl::Status CheckIsNotInPieces(const fs::path& path) {
  const fs::path directory = path.has_parent_path() ? path.parent_path() : ".";
  std::vector<std::string> pieces =
      PiecesOf(path.filename(), ListDirectory(directory).value_or(std::vector<std::string>()));
  for (std::string& piece : pieces) piece = path.parent_path() / piece;
  return pieces.empty() ? absl::OkStatus() : MustBeJoined(path, pieces);
}

// A lone x.gguf.1 is no piece: wget calls a second download so.
absl::Status CheckIsNoPiece(const fs::path& path) {
  const std::string file = path.filename();
  const std::optional<std::string> whole = WholeOfPiece(file);
  if (!whole) return absl::OkStatus();
  std::error_code error;
  if (file == *whole + ".1" && !fs::exists(path.parent_path() / (*whole + ".2"), error)) {
    return absl::OkStatus();
  }
  return CheckIsNotInPieces(path.parent_path() / *whole);
}

// For a folder with no model of its own. Downloads keep a repository's sub-folders, and the hub's
// cache has its snapshots two levels down.
absl::Status ExplainEmptyFolder(const fs::path& directory, const absl::Status& error) {
  constexpr int kDepth = 3;
  const auto paths = ListDirectory(directory, kDepth).value_or(std::vector<std::string>());
  std::vector<std::string> models = ModelsAmong(paths, ".gguf");
  for (const fs::path path : paths) {
    if (path.filename() == "config.json" && path.has_parent_path()) {
      models.push_back(path.parent_path());
    }
    const std::optional<std::string> whole = WholeOfPiece(path);
    if (whole && models.empty()) return CheckIsNotInPieces(directory / *whole);
  }
  if (models.empty()) return error;
  return NotFound("{} holds no model of its own; name one below it: {}", directory.native(),
                  ListOf(models));
}

absl::StatusOr<Source> FromDirectory(const fs::path& directory) {
  ASSIGN_OR_RETURN(const std::vector<std::string> paths, ListDirectory(directory));
  Source source{.folder = LocalFolder(directory),
                .weights = ChooseSafetensors(directory, paths),
                .canonical = directory,
                .name = FolderName(directory)};
  const std::vector<std::string> ggufs = ModelsAmong(paths, ".gguf");
  if (absl::IsNotFound(source.weights.status()) && ggufs.empty()) {
    source.weights = ExplainEmptyFolder(directory, source.weights.status());
  }
  if (source.weights.ok()) RETURN_IF_ERROR(CheckLinkLeadsSomewhere(directory / *source.weights));
  if (source.weights.ok() || ggufs.empty()) return source;
  if (ggufs.size() > 1) {
    return InvalidArgument("{} holds {} models; name one of them: {}", directory.native(),
                           ggufs.size(), ListOf(ggufs));
  }
  RETURN_IF_ERROR(CheckLinkLeadsSomewhere(directory / ggufs.front()));
  return Source{.folder = std::move(source.folder),
                .weights = ggufs.front(),
                .is_gguf = true,
                .canonical = directory / ggufs.front()};
}

absl::Status NoSuchModel(const std::string& argument, const fs::path& path, int error_number) {
  const absl::Status error = FileError("open", path, error_number);
  if (!absl::IsNotFound(error)) return error;
  RETURN_IF_ERROR(CheckLinkLeadsSomewhere(path));
  RETURN_IF_ERROR(CheckIsNotInPieces(path));
  std::string message = Message(error);
  if (argument.starts_with("http")) {
    message += "; for a model on the Hugging Face hub, write hf:ORG/REPO[:QUANT]";
  } else if (std::ranges::count(argument, '/') == 1 && absl::ascii_isalnum(argument[0]) &&
             !argument.ends_with(".gguf")) {
    message += "; for a model on the Hugging Face hub, write hf:" + argument;
  }
  if (const std::string ollama = DescribeOllamaStores(argument); !ollama.empty()) {
    message += "; " + ollama;
  }
  return absl::NotFoundError(message);
}

}  // namespace

absl::Status CheckLinkLeadsSomewhere(const fs::path& path) {
  std::error_code error;
  if (!fs::is_symlink(path, error) || fs::status(path, error).type() != fs::file_type::not_found) {
    return absl::OkStatus();
  }
  const bool is_in_cache = absl::StrContains(path.native(), "/snapshots/");
  return NotFound("{} is a link to {}, which leads nowhere{}", path.native(),
                  Excerpt(fs::read_symlink(path, error).native()),
                  is_in_cache ? "; mount or copy all of the hub's cache (hub/), since its files "
                                "may lie outside a model's folder"
                              : "");
}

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
  if (file == "config.json" || file == "adapter_config.json" || file == kIndex)
    return FromDirectory(directory);
  RETURN_IF_ERROR(CheckIsNoPiece(path));
  const bool is_gguf = !absl::EndsWithIgnoreCase(file, ".safetensors");
  return Source{.folder = LocalFolder(directory),
                .weights = file,
                .is_gguf = is_gguf,
                .canonical = directory / file,
                .name = is_gguf ? "" : FolderName(directory)};
}

// The two may differ in their quantisation, which is the last word of a name.
std::string PredictionFileBeside(const Source& resolved) {
  const fs::path path = resolved.canonical;
  if (!resolved.is_gguf || !path.is_absolute()) return "";
  std::vector<std::string> paths =
      ListDirectory(path.parent_path()).value_or(std::vector<std::string>());
  std::ranges::sort(paths);
  const std::string whole = fs::path(WithoutPartNumber(path.filename())).stem();
  const auto without_last_word = [](const std::string& name) {
    return name.substr(0, name.rfind('-'));
  };
  std::string other_quantisation;
  for (const fs::path other : paths) {
    const std::string stem = other.stem();
    if (other.extension() != ".gguf" || !stem.starts_with("mtp-")) continue;
    const std::string name = stem.substr(stem.find('-') + 1);
    if (name == whole) return path.parent_path() / other;
    if (name == without_last_word(whole) || without_last_word(name) == without_last_word(whole)) {
      other_quantisation = path.parent_path() / other;
    }
  }
  return other_quantisation;
}

absl::StatusOr<std::string> ChooseSafetensors(const std::string& folder,
                                              const std::vector<std::string>& paths) {
  const auto has = [&](const char* path) { return std::ranges::count(paths, path) > 0; };
  for (const char* usual : {"model.safetensors", kIndex}) {
    if (has(usual)) return usual;
  }
  if (has("adapter_config.json")) {
    return Unsupported("{} is a LoRA adapter; give it with --lora, and its base model as MODEL",
                       folder);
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
