#include "model/hub/download.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <thread>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/size.h"
#include "base/status.h"
#include "model/files/digest.h"
#include "model/files/folder.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kReportInterval{100};
// For the holder of a lock to make no progress.
constexpr std::chrono::minutes kLockPatience{10};

// Takes the bytes of one file that are done. False cancels.
using Report = std::function<bool(int64_t)>;

absl::Status CancelledByUser() {
  return Cancelled("the download was cancelled; it resumes next time");
}

int64_t SizeOrZero(const fs::path& path) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  return error ? 0 : static_cast<int64_t>(size);
}

fs::path PartialPath(const fs::path& blob) { return blob.native() + ".incomplete"; }

// huggingface_hub puts a random word into the names of its partial files.
int64_t BytesHeldByAnyDownloader(const fs::path& blob) {
  int64_t bytes = 0;
  std::error_code error;
  for (fs::directory_iterator entry(blob.parent_path(), error), end; entry != end;
       entry.increment(error)) {
    if (entry->path().native().starts_with(blob.native())) bytes += SizeOrZero(entry->path());
  }
  return bytes;
}

// The lock lasts until the descriptor is closed.
absl::StatusOr<Descriptor> AwaitLock(const fs::path& path, const fs::path& blob,
                                     const Report& report) {
  RETURN_IF_ERROR(MakeParents(path));
  int64_t bytes_seen = -1;
  Clock::time_point last_change = Clock::now();
  while (Clock::now() - last_change < kLockPatience) {
    ASSIGN_OR_RETURN(Descriptor lock, Descriptor::Open(path, O_RDWR | O_CREAT));
    if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) {
      // Some clients delete the lock file as they release it, and a deleted file excludes nobody.
      struct stat info {};
      if (fstat(lock.get(), &info) == 0 && info.st_nlink > 0) return lock;
    } else if (errno != EWOULDBLOCK && errno != EINTR) {
      return lock;  // A file system without locks. Rivals write the same bytes at the same offsets.
    }
    if (bytes_seen < 0) LogInfo("waiting for another process that is downloading the same file");
    if (const int64_t bytes = BytesHeldByAnyDownloader(blob); bytes != bytes_seen) {
      bytes_seen = bytes;
      last_change = Clock::now();
    }
    if (!report(bytes_seen)) return CancelledByUser();
    std::this_thread::sleep_for(kReportInterval);
  }
  return Unavailable("another process holds {} and has downloaded nothing for {} minutes; end it",
                     path.native(), kLockPatience.count());
}

// A small file's checksum is git's, which covers a header too.
Digest StartChecksum(const ListedFile& file) {
  if (!file.sha256.empty()) return Digest();
  Digest digest(EVP_sha1());
  digest.Add(fmt::format("blob {}{}", file.size, '\0'));
  return digest;
}

absl::Status AddExistingBytes(const fs::path& path, int64_t size, Digest& digest,
                              const Report& report) {
  ASSIGN_OR_RETURN(const std::shared_ptr<const File> file, OpenLocalFile(path));
  std::string piece;
  for (int64_t offset = 0; offset < size; offset += std::ssize(piece)) {
    piece.resize(std::min(size - offset, kMiB));
    RETURN_IF_ERROR(file->Read(offset, std::as_writable_bytes(std::span(piece))));
    digest.Add(piece);
    if (!report(size)) return CancelledByUser();
  }
  return absl::OkStatus();
}

// Completes the file at `partial` from `range.begin` on, and returns the checksum of all of it.
absl::StatusOr<std::string> Complete(const HubClient& client, const FileRange& range,
                                     const ListedFile& file, const fs::path& partial,
                                     const Report& report) {
  ASSIGN_OR_RETURN(
      const Descriptor out,
      Descriptor::Open(partial, O_WRONLY | O_CREAT | (range.begin == 0 ? O_TRUNC : 0)));
  Digest digest = StartChecksum(file);
  RETURN_IF_ERROR(AddExistingBytes(partial, range.begin, digest, report));
  int64_t done = range.begin;
  const auto append = [&](std::string_view bytes) {
    digest.Add(bytes);
    while (!bytes.empty()) {
      const ssize_t count = pwrite(out.get(), bytes.data(), bytes.size(), done);
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) return FileError("write", partial, errno);
      bytes.remove_prefix(count);
      done += count;
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(client.Stream(range, append, [&] { return report(done); }));
  // A blob is trusted from its name on, so it must survive a power cut whole.
  if (fdatasync(out.get()) != 0) return FileError("write", partial, errno);
  return digest.Finish();
}

absl::Status DownloadBlob(const HubClient& client, const RepositoryCache& cache, FileRange range,
                          const ListedFile& file, const Report& report) {
  const fs::path blob = cache.Blob(file.etag());
  ASSIGN_OR_RETURN(const Descriptor lock, AwaitLock(cache.Lock(file.etag()), blob, report));
  if (cache.Find(range.commit, range.path, file)) return absl::OkStatus();

  const fs::path partial = PartialPath(blob);
  if (const int64_t kept = SizeOrZero(partial); kept <= file.size) range.begin = kept;
  ASSIGN_OR_RETURN(std::string checksum, Complete(client, range, file, partial, report));
  if (checksum != file.etag() && range.begin > 0) {
    LogWarning("the earlier part of {} was damaged; downloading all of it again", range.path);
    range.begin = 0;
    ASSIGN_OR_RETURN(checksum, Complete(client, range, file, partial, report));
  }
  if (checksum != file.etag()) {
    unlink(partial.c_str());
    return Unavailable("the download has checksum {}, not {}, and was discarded; try again",
                       checksum, file.etag());
  }
  if (rename(partial.c_str(), blob.c_str()) != 0) return FileError("write", blob, errno);
  return absl::OkStatus();
}

absl::Status CheckDiskSpace(const RepositoryCache& cache, const Listing& files) {
  int64_t needed = 0;
  fs::path blob;
  for (const auto& [path, file] : files) {
    if (file.etag().empty()) return Unavailable("the hub gave no checksum for {}", path);
    blob = cache.Blob(file.etag());
    needed += std::max<int64_t>(file.size - SizeOrZero(PartialPath(blob)), 0);
  }
  RETURN_IF_ERROR(MakeParents(blob));
  std::error_code error;
  const uintmax_t available = fs::space(blob.parent_path(), error).available;
  if (error || available >= static_cast<uintmax_t>(needed)) return absl::OkStatus();
  return FailedPrecondition(
      "the download needs {} of disk space, but {} has {} free; make room, "
      "or set HF_HOME to a folder on a larger disk",
      FormatSize(needed), blob.parent_path().native(), FormatSize(static_cast<int64_t>(available)));
}

}  // namespace

absl::Status DownloadBlobs(const HubClient& client, const RepositoryCache& cache,
                           const std::string& commit, const Listing& files,
                           const ProgressCallback& progress) {
  if (files.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(CheckDiskSpace(cache, files));
  int64_t total_bytes = 0;
  for (const auto& [path, file] : files) total_bytes += file.size;

  int64_t finished_bytes = 0;
  for (const auto& entry : files) {
    const ListedFile& file = entry.second;
    const FileRange range{
        .commit = commit, .path = entry.first, .size = file.size, .end = file.size};
    const Report report = [&](int64_t bytes) {
      return !progress ||
             progress({range.path, finished_bytes + std::min(bytes, file.size), total_bytes});
    };
    Clock::time_point next_report = Clock::now();
    const Report throttled = [&](int64_t bytes) {
      if (Clock::now() < next_report) return true;
      next_report = Clock::now() + kReportInterval;
      return report(bytes);
    };
    RETURN_IF_ERROR(WithContext(DownloadBlob(client, cache, range, file, throttled), range.path));
    if (!report(file.size)) return CancelledByUser();
    finished_bytes += file.size;
  }
  return absl::OkStatus();
}

}  // namespace plimsoll
