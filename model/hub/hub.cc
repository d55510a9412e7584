#include "model/hub/hub.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/log.h"
#include "base/status.h"
#include "model/files/damage.h"
#include "model/formats/file_names.h"
#include "model/formats/safetensors.h"
#include "model/hub/hub_folder.h"
#include "model/hub/quant.h"

namespace plimsoll {
namespace {

struct HubName {
  std::string repository;
  std::string revision = "main";
  std::string quant;
};

// The cache spells the slash as "--", which is why no name may hold that.
bool IsRepositoryName(const std::string& name) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("-_./", c);
  };
  return name.size() <= 200 && StaysInside(name) && std::ranges::count(name, '/') == 1 &&
         std::ranges::all_of(name, allowed) && !absl::StrContains(name, "--");
}

// What follows "hf:" or the hub's host name. Empty if `argument` starts with neither.
std::optional<std::string_view> AfterHubPrefix(std::string_view argument) {
  const auto skip = [&](absl::string_view prefix) {
    const bool is_there = absl::StartsWithIgnoreCase({argument.data(), argument.size()}, prefix);
    if (is_there) argument.remove_prefix(prefix.size());
    return is_there;
  };
  const bool has_scheme = skip("hf://") || skip("hf:");
  if (!skip("https://")) skip("http://");
  skip("www.");
  const bool has_host = skip("hf.co/") || skip("huggingface.co/");
  return has_scheme || has_host ? std::optional(argument) : std::nullopt;
}

// Reads ORG/REPO/tree/REVISION[/FOLDER], or blob or resolve and a file, as a browser shows them.
std::optional<HubName> ParseAddress(std::string_view path) {
  const std::vector<std::string> steps = absl::StrSplit(std::string(path), absl::MaxSplits('/', 4));
  if (steps.size() < 4 || (steps[2] != "tree" && steps[2] != "blob" && steps[2] != "resolve")) {
    return std::nullopt;
  }
  HubName name{.repository = steps[0] + "/" + steps[1], .revision = UrlUnescape(steps[3])};
  const bool names_folder_model = path.ends_with(".safetensors") || path.ends_with(".json");
  if (steps.size() > 4 && !names_folder_model) name.quant = UrlUnescape(steps[4]);
  return name;
}

absl::StatusOr<HubName> ParseName(std::string_view argument) {
  HubName name;
  std::string_view rest = AfterHubPrefix(argument).value_or("");
  rest = rest.substr(0, rest.find('?'));
  if (rest.ends_with('/')) rest.remove_suffix(1);
  const std::optional<HubName> address = ParseAddress(rest);
  for (const auto& [mark, field] : {std::pair{':', &name.quant}, std::pair{'@', &name.revision}}) {
    const size_t at = rest.find(mark);
    if (at == std::string_view::npos) continue;
    *field = rest.substr(at + 1);
    rest = rest.substr(0, at);
  }
  if (rest.ends_with('/')) rest.remove_suffix(1);
  name.repository = rest;
  if (name.quant == "latest") name.quant.clear();  // Ollama's tag for the usual choice.
  name = address.value_or(name);
  if (!IsRepositoryName(name.repository) || !StaysInside(name.revision)) {
    return InvalidArgument("'{}' is not of the form hf:ORG/REPO[@REVISION][:QUANT]",
                           Excerpt(argument));
  }
  return name;
}

std::vector<std::string> PathsOf(const Listing& listing) {
  std::vector<std::string> paths;
  for (const auto& [path, file] : listing) paths.push_back(path);
  return paths;
}

Source SafetensorsSource(const Repository& repository, const std::string& commit, Listing listing,
                         bool cached_only) {
  auto weights = ChooseSafetensors("hf:" + repository.name, PathsOf(listing));
  return {.folder = HubFolder(repository, commit, std::move(listing), cached_only),
          .weights = std::move(weights),
          .canonical = fmt::format("hf:{}@{}", repository.name, commit),
          .name = repository.name};
}

absl::StatusOr<Source> MakeSource(const Repository& repository, const std::string& quant,
                                  const std::string& commit, Listing listing, bool cached_only) {
  const std::vector<std::string> paths = PathsOf(listing);
  Source source = SafetensorsSource(repository, commit, std::move(listing), cached_only);
  const bool has_gguf = !ModelsAmong(paths, ".gguf").empty() ||
                        std::ranges::any_of(paths, [](const std::string& path) {
                          return WholeOfPiece(path).has_value();
                        });
  if (quant.empty() && (source.weights.ok() || !has_gguf)) return source;
  ASSIGN_OR_RETURN(source.weights, ChooseGguf(paths, quant));
  source.is_gguf = true;
  source.canonical += ":" + *source.weights;
  return source;
}

bool HasEveryFile(const Source& source) {
  if (!source.weights.ok()) return false;
  absl::StatusOr<std::vector<std::string>> paths =
      source.is_gguf ? PartPaths(*source.weights)
                     : SafetensorsPaths(*source.folder, *source.weights);
  if (!paths.ok()) return false;
  const auto has = [&](const std::string& path) { return source.folder->Open(path).ok(); };
  if (!std::ranges::all_of(*paths, has)) return false;
  return source.is_gguf || (has("config.json") && (has("tokenizer.json") || has("tiktoken.model")));
}

std::optional<std::string> CachedCommit(const Repository& repository) {
  if (IsCommit(repository.revision)) return repository.revision;
  return repository.cache.ReadRef(repository.revision);
}

// The model as it was last fetched, if all of it is here.
std::optional<Source> FromCache(const Repository& repository, const std::string& quant) {
  const std::optional<std::string> commit = CachedCommit(repository);
  if (!commit) return std::nullopt;
  absl::StatusOr<Source> source =
      MakeSource(repository, quant, *commit, repository.cache.ListCached(*commit),
                 /*cached_only=*/true);
  if (!source.ok() || !HasEveryFile(*source)) return std::nullopt;
  return *std::move(source);
}

// A commit never changes, so its saved listing is as good as the hub's.
absl::StatusOr<std::pair<std::string, Listing>> ListRevision(const Repository& repository,
                                                             Patience patience) {
  std::string commit = repository.revision;
  if (!IsCommit(commit)) {
    ASSIGN_OR_RETURN(commit, repository.client->Commit(repository.revision, patience));
  }
  std::optional<Listing> listing = repository.cache.ReadListing(commit);
  if (!listing) {
    ASSIGN_OR_RETURN(listing, repository.client->List(commit, patience));
  }
  return std::pair(std::move(commit), *std::move(listing));
}

// Of the safetensors index, the weights are the files of that kind beside it.
int64_t BytesOf(const Source& source, const Listing& listing) {
  const std::vector<std::string> parts = PartPaths(*source.weights);
  const bool is_index = source.weights->ends_with(".json");
  int64_t bytes = 0;
  for (const auto& [path, file] : listing) {
    const bool is_part = is_index ? path.starts_with("model-") && path.ends_with(".safetensors")
                                  : std::ranges::count(parts, path) > 0;
    if (is_part) bytes += file.size;
  }
  return bytes;
}

std::vector<HubModel> ModelsOf(const Repository& repository, const std::string& commit,
                               const Listing& listing, bool cached_only) {
  std::vector<HubModel> models;
  const auto add = [&](absl::StatusOr<Source> source) {
    if (!source.ok() || !source->weights.ok() || (cached_only && !HasEveryFile(*source))) return;
    const int64_t bytes = BytesOf(*source, listing);
    models.push_back({*std::move(source), bytes});
  };
  add(SafetensorsSource(repository, commit, listing, cached_only));
  for (const std::string& path : ModelsAmong(PathsOf(listing), ".gguf")) {
    add(MakeSource(repository, path, commit, listing, cached_only));
  }
  std::ranges::stable_sort(models, {}, &HubModel::file_bytes);
  return models;
}

std::vector<HubModel> CachedModels(const Repository& repository) {
  const std::optional<std::string> commit = CachedCommit(repository);
  if (!commit) return {};
  return ModelsOf(repository, *commit, repository.cache.ListCached(*commit), /*cached_only=*/true);
}

// Says what else could be asked for, when a model is not in the cache and cannot be fetched.
absl::Status WithCachedModels(const absl::Status& failure, const Repository& repository) {
  std::vector<std::string> paths;
  for (const HubModel& model : CachedModels(repository)) paths.push_back(*model.source.weights);
  if (const std::optional<std::string> commit = CachedCommit(repository)) {
    if (const absl::Status links = repository.cache.CheckLinks(*commit); !links.ok()) {
      return {failure.code(), fmt::format("{}; {}", Message(failure), Message(links))};
    }
  }
  if (paths.empty()) return failure;
  return {failure.code(), fmt::format("{}; the cache has {}", Message(failure), ListOf(paths))};
}

Repository RepositoryOf(const HubName& name, const HubEnvironment& environment) {
  return {.name = name.repository,
          .revision = name.revision,
          .client = std::make_shared<HubClient>(environment, name.repository),
          .cache = RepositoryCache(environment.cache, name.repository)};
}

absl::StatusOr<Source> Resolve(const HubName& name) {
  ASSIGN_OR_RETURN(const HubEnvironment environment, ReadHubEnvironment());
  const Repository repository = RepositoryOf(name, environment);
  std::optional<Source> cached = FromCache(repository, name.quant);
  // Without a saved listing, the snapshot's files are all that is known of a commit.
  const bool snapshot_suffices =
      IsCommit(name.revision) && !repository.cache.ReadListing(name.revision);
  if (cached && (environment.offline || snapshot_suffices)) return *std::move(cached);

  auto listed = ListRevision(repository, cached ? Patience::kOneAttempt : Patience::kRetry);
  if (listed.ok()) {
    return MakeSource(repository, name.quant, listed->first, std::move(listed->second),
                      /*cached_only=*/false);
  }
  if (!cached) return WithCachedModels(listed.status(), repository);
  LogWarning("using the cached copy of hf:{}, which may be out of date: {}", name.repository,
             Message(listed.status()));
  return *std::move(cached);
}

absl::StatusOr<std::vector<HubModel>> ResolveEvery(const HubName& name) {
  ASSIGN_OR_RETURN(const HubEnvironment environment, ReadHubEnvironment());
  const Repository repository = RepositoryOf(name, environment);
  std::vector<HubModel> cached = CachedModels(repository);
  if (environment.offline && !cached.empty()) {
    LogWarning("HF_HUB_OFFLINE is set, so these are only the files that are cached");
    return cached;
  }
  const auto listed =
      ListRevision(repository, cached.empty() ? Patience::kRetry : Patience::kOneAttempt);
  if (!listed.ok()) {
    if (cached.empty()) return listed.status();
    LogWarning("these are only the files that are cached: {}", Message(listed.status()));
    return cached;
  }
  const auto& [commit, listing] = *listed;
  std::vector<HubModel> models = ModelsOf(repository, commit, listing, /*cached_only=*/false);
  if (models.empty()) return ChooseSafetensors("the repository", PathsOf(listing)).status();
  return models;
}

}  // namespace

bool IsHubSource(std::string_view argument) { return AfterHubPrefix(argument).has_value(); }

absl::StatusOr<Source> ResolveHubSource(std::string_view argument) {
  ASSIGN_OR_RETURN(const HubName name, ParseName(argument));
  absl::StatusOr<Source> source = Resolve(name);
  RETURN_IF_ERROR(WithContext(source.status(), Excerpt(argument)));
  if (source->is_gguf && name.quant.empty()) {
    LogInfo("using {}; add :QUANT to the model's name to choose another file", *source->weights);
  } else if (source->is_gguf && IsLooseMatch(*source->weights, name.quant)) {
    LogInfo("using {} for '{}'", *source->weights, Excerpt(name.quant));
  }
  return source;
}

absl::StatusOr<std::vector<HubModel>> ResolveEveryHubSource(std::string_view argument) {
  ASSIGN_OR_RETURN(const HubName name, ParseName(argument));
  absl::StatusOr<std::vector<HubModel>> models = ResolveEvery(name);
  RETURN_IF_ERROR(WithContext(models.status(), Excerpt(argument)));
  return models;
}

}  // namespace plimsoll
