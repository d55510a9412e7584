#ifndef PLIMSOLL_WORKER_DELIVERY_CACHE_FOLDER_H_
#define PLIMSOLL_WORKER_DELIVERY_CACHE_FOLDER_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/descriptor.h"

namespace plimsoll {

// `cache_dir` is the value of --cache-dir, and may be empty.
std::filesystem::path CacheDirOrDefault(const std::string& cache_dir);

// Disk space that no other process can take. It is a file with no name, so it ends with its
// process.
class DiskReservation {
 public:
  DiskReservation(Descriptor file, int64_t bytes) : file_(std::move(file)), bytes_(bytes) {}

  // Just before writing that much. False if the space stays taken.
  bool Release(int64_t bytes);

 private:
  Descriptor file_;
  int64_t bytes_;
};

// One model's folder in a worker's cache: CACHE_DIR/weights-v1/ID. Processes may share it, and it
// may be deleted at any time. While it is open, no other process evicts it.
class CacheFolder {
 public:
  // An empty `cache_dir` means the default. Evicts models that have lain unused for a month.
  static absl::StatusOr<CacheFolder> Open(const std::string& cache_dir, uint64_t model_id);

  const std::filesystem::path& path() const { return path_; }
  std::vector<std::string> List() const;

  // While the result is open, other processes wait here. The next three calls need it.
  absl::StatusOr<Descriptor> TakeTurn() const;
  // While the result is open, LiveClaims includes these lines, in every process.
  absl::StatusOr<Descriptor> Claim(std::string_view lines) const;
  std::string LiveClaims() const;
  // If the disk is too full, evicts other models, least recently used first, and then files of this
  // one that `spare` names. If even that would not do, evicts nothing and is FailedPrecondition.
  using SpareFiles = std::function<std::vector<std::string>()>;
  absl::StatusOr<DiskReservation> Reserve(int64_t bytes, const SpareFiles& spare) const;

  // The file appears whole or not at all, but may not survive a power cut so.
  absl::Status Write(const std::string& name, std::string_view bytes) const;

 private:
  CacheFolder(std::filesystem::path path, Descriptor lock);

  absl::Status MakeRoom(int64_t bytes, const SpareFiles& spare) const;

  std::filesystem::path path_;
  Descriptor lock_;  // The folder itself, under a shared flock.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_DELIVERY_CACHE_FOLDER_H_
