#include "model/hub/cache.h"

#include <algorithm>
#include <fstream>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/descriptor.h"
#include "base/status.h"
#include "model/files/folder.h"
#include "model/formats/source.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> ReadIfPresent(const fs::path& path) {
  const auto file = OpenLocalFile(path);
  if (!file.ok()) return std::nullopt;
  const absl::StatusOr<std::string> text = ReadWhole(**file);
  return text.ok() ? std::optional(*text) : std::nullopt;
}

bool HasSize(const fs::path& path, int64_t size) {
  std::error_code error;
  return static_cast<int64_t>(fs::file_size(path, error)) == size;
}

// `create` makes the new entry under a temporary name, which then replaces `path`.
template <typename Create>
absl::Status Replace(const fs::path& path, const Create& create) {
  RETURN_IF_ERROR(MakeParents(path));
  const fs::path temporary = path.parent_path() / fmt::format(".{:x}.tmp", std::random_device()());
  if (create(temporary) && rename(temporary.c_str(), path.c_str()) == 0) return absl::OkStatus();
  absl::Status error = FileError("write", path, errno);
  unlink(temporary.c_str());
  return error;
}

absl::Status WriteIfChanged(const fs::path& path, const std::string& text) {
  if (ReadIfPresent(path) == text) return absl::OkStatus();
  return Replace(path, [&](const fs::path& temporary) {
    return (std::ofstream(temporary) << text << std::flush).good();
  });
}

}  // namespace

RepositoryCache::RepositoryCache(const fs::path& root, const std::string& repository) {
  const std::string name = "models--" + absl::StrReplaceAll(repository, {{"/", "--"}});
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

std::optional<std::string> RepositoryCache::ReadRef(const std::string& revision) const {
  std::string commit = ReadIfPresent(folder_ / "refs" / revision).value_or("");
  absl::StripAsciiWhitespace(&commit);
  return IsCommit(commit) ? std::optional(commit) : std::nullopt;
}

absl::Status RepositoryCache::WriteRef(const std::string& revision,
                                       const std::string& commit) const {
  return WriteIfChanged(folder_ / "refs" / revision, commit);
}

std::optional<Listing> RepositoryCache::ReadListing(const std::string& commit) const {
  const fs::path path = folder_ / "trees" / (commit + ".json");
  absl::StatusOr<Listing> listing =
      ParseSavedListing(path.native(), ReadIfPresent(path).value_or(""));
  return listing.ok() ? std::optional(*std::move(listing)) : std::nullopt;
}

absl::Status RepositoryCache::WriteListing(const std::string& commit,
                                           const Listing& listing) const {
  const auto lacks_checksum = [](const auto& entry) { return entry.second.etag().empty(); };
  if (std::ranges::any_of(listing, lacks_checksum) || ReadListing(commit)) return absl::OkStatus();
  return WriteIfChanged(folder_ / "trees" / (commit + ".json"), FormatSavedListing(listing));
}

Listing RepositoryCache::ListCached(const std::string& commit) const {
  if (std::optional<Listing> listing = ReadListing(commit)) {
    std::erase_if(*listing,
                  [&](const auto& entry) { return !Find(commit, entry.first, entry.second); });
    return *std::move(listing);
  }
  Listing listing;
  const fs::path snapshot = Snapshot(commit);
  std::error_code error;
  for (fs::recursive_directory_iterator entry(snapshot, error), end; entry != end;
       entry.increment(error)) {
    const auto size = static_cast<int64_t>(fs::file_size(entry->path(), error));
    if (!error) listing[entry->path().lexically_relative(snapshot)] = {.size = size};
  }
  return listing;
}

absl::Status RepositoryCache::CheckLinks(const std::string& commit) const {
  std::error_code error;
  for (fs::recursive_directory_iterator entry(Snapshot(commit), error), end; entry != end;
       entry.increment(error)) {
    RETURN_IF_ERROR(CheckLinkLeadsSomewhere(entry->path()));
  }
  return absl::OkStatus();
}

std::optional<fs::path> RepositoryCache::Find(const std::string& commit, const std::string& path,
                                              const ListedFile& file) const {
  if (fs::path link = Snapshot(commit) / path; HasSize(link, file.size)) return link;
  if (!file.etag().empty() && HasSize(Blob(file.etag()), file.size)) return Blob(file.etag());
  return std::nullopt;
}

absl::Status RepositoryCache::Link(const std::string& commit, const std::string& path,
                                   const ListedFile& file) const {
  const fs::path link = Snapshot(commit) / path;
  if (HasSize(link, file.size)) return absl::OkStatus();
  const fs::path blob = Blob(file.etag());
  const fs::path target = blob.lexically_relative(link.parent_path());
  return Replace(link, [&](const fs::path& temporary) {
    return symlink(target.c_str(), temporary.c_str()) == 0;
  });
}

absl::Status MakeParents(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (!error) return absl::OkStatus();
  const absl::Status status = FileError("create", path.parent_path(), error.value());
  return {status.code(), Message(status) + "; set HF_HOME to a folder that can be written"};
}

}  // namespace plimsoll
