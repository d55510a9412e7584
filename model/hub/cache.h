// One repository's folder in the cache that huggingface_hub also uses.
#ifndef PLIMSOLL_MODEL_HUB_CACHE_H_
#define PLIMSOLL_MODEL_HUB_CACHE_H_

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "model/hub/listing.h"

namespace plimsoll {

// Each change is one rename, so other processes see it whole or not at all.
class RepositoryCache {
 public:
  RepositoryCache(const std::filesystem::path& root, const std::string& repository);

  std::filesystem::path Blob(const std::string& etag) const { return folder_ / "blobs" / etag; }
  std::filesystem::path Lock(const std::string& etag) const { return locks_ / (etag + ".lock"); }
  std::filesystem::path Snapshot(const std::string& commit) const {
    return folder_ / "snapshots" / commit;
  }

  // The commit that a branch or tag was last seen at.
  std::optional<std::string> ReadRef(const std::string& revision) const;
  absl::Status WriteRef(const std::string& revision, const std::string& commit) const;

  // All of a commit's files. Older clients do not save this.
  std::optional<Listing> ReadListing(const std::string& commit) const;
  absl::Status WriteListing(const std::string& commit, const Listing& listing) const;
  // Only those of its files that are here, with no request needed.
  Listing ListCached(const std::string& commit) const;
  // An error if a link of the snapshot leads nowhere, as when part of a cache is mounted.
  absl::Status CheckLinks(const std::string& commit) const;

  // A complete copy of a file: in this snapshot, or as a blob that came with another.
  std::optional<std::filesystem::path> Find(const std::string& commit, const std::string& path,
                                            const ListedFile& file) const;
  // Makes the file's blob appear in the snapshot.
  absl::Status Link(const std::string& commit, const std::string& path,
                    const ListedFile& file) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

// Creates the folders that lead to `path`.
absl::Status MakeParents(const std::filesystem::path& path);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_HUB_CACHE_H_
