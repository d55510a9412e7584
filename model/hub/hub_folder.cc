#include "model/hub/hub_folder.h"

#include <cstring>
#include <utility>

#include "base/log.h"
#include "base/status.h"
#include "model/files/damage.h"
#include "model/hub/download.h"

namespace plimsoll {
namespace {

class RemoteFile : public File {
 public:
  RemoteFile(std::string name, std::shared_ptr<const HubClient> client, FileRange whole,
             std::string sha256)
      : name_(std::move(name)),
        client_(std::move(client)),
        whole_(std::move(whole)),
        sha256_(std::move(sha256)) {}

  const std::string& name() const override { return name_; }
  int64_t size() const override { return whole_.size; }
  std::string StatedSha256() const override { return sha256_; }

  absl::Status Read(int64_t offset, std::span<std::byte> out) const override {
    FileRange range = whole_;
    range.begin = offset;
    range.end = offset + std::ssize(out);
    if (offset < 0 || range.end > size()) {
      return InvalidArgument("{} has no bytes {} to {}", name_, range.begin, range.end);
    }
    const auto copy = [&](std::string_view bytes) {
      std::memcpy(out.data(), bytes.data(), bytes.size());
      out = out.subspan(bytes.size());
      return absl::OkStatus();
    };
    return WithContext(client_->Stream(range, copy), name_);
  }

 private:
  std::string name_;
  std::shared_ptr<const HubClient> client_;
  FileRange whole_;
  std::string sha256_;
};

class Commit : public Folder {
 public:
  Commit(Repository repository, std::string commit, Listing listing, bool cached_only)
      : repository_(std::move(repository)),
        name_("hf:" + repository_.name),
        commit_(std::move(commit)),
        listing_(std::move(listing)),
        cached_only_(cached_only) {}

  const std::string& name() const override { return name_; }

  absl::StatusOr<std::shared_ptr<const File>> Open(const std::string& path) const override {
    const auto found = listing_.find(path);
    if (found == listing_.end()) return NotFound("{} has no {}", name_, Excerpt(path));
    if (const auto cached = repository_.cache.Find(commit_, path, found->second)) {
      return OpenLocalFile(*cached);
    }
    return std::make_shared<const RemoteFile>(
        fmt::format("{}/{}", name_, path), repository_.client,
        FileRange{.commit = commit_, .path = path, .size = found->second.size},
        found->second.sha256);
  }

  absl::Status Fetch(const std::vector<std::string>& paths,
                     const ProgressCallback& progress) const override {
    if (cached_only_) return absl::OkStatus();
    Listing wanted;
    Listing missing;
    for (const std::string& path : paths) {
      const auto found = listing_.find(path);
      if (found == listing_.end()) continue;
      wanted.insert(*found);
      if (!repository_.cache.Find(commit_, path, found->second)) missing.insert(*found);
    }
    RETURN_IF_ERROR(WithContext(
        DownloadBlobs(*repository_.client, repository_.cache, commit_, missing, progress), name_));
    // The blobs are enough to open the model, so a read-only or link-less cache is no failure.
    if (const absl::Status status = Record(wanted, !missing.empty()); !status.ok()) {
      WriteLog(missing.empty() ? LogLevel::kDebug : LogLevel::kWarning, Message(status));
    }
    return absl::OkStatus();
  }

 private:
  // Writes what lets this and other clients find the files without the hub.
  absl::Status Record(const Listing& files, bool downloaded) const {
    const RepositoryCache& cache = repository_.cache;
    absl::Status status = cache.WriteListing(commit_, listing_);
    for (const auto& [path, file] : files) status.Update(cache.Link(commit_, path, file));
    if (repository_.revision != commit_) {
      status.Update(cache.WriteRef(repository_.revision, commit_));
    } else if (downloaded &&
               repository_.client->Commit("main", Patience::kOneAttempt).value_or("") == commit_) {
      // A model is usually named by its branch, then pinned, and then fetched.
      status.Update(cache.WriteRef("main", commit_));
    }
    return status;
  }

  Repository repository_;
  std::string name_;
  std::string commit_;
  Listing listing_;
  bool cached_only_;
};

}  // namespace

std::unique_ptr<Folder> HubFolder(Repository repository, std::string commit, Listing listing,
                                  bool cached_only) {
  return std::make_unique<Commit>(std::move(repository), std::move(commit), std::move(listing),
                                  cached_only);
}

}  // namespace plimsoll
