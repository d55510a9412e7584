#ifndef PLIMSOLL_WORKER_DELIVERY_CACHE_FOLDER_H_
#define PLIMSOLL_WORKER_DELIVERY_CACHE_FOLDER_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/descriptor.h"

namespace plimsoll {

// One model's folder in a worker's cache: CACHE_DIR/weights-v1/ID. Processes may share it, and it
// may be deleted at any time. While it is open, no other process evicts it.
class CacheFolder {
 public:
  // An empty `cache_dir` means the default. Evicts models that have lain unused for a month.
  static absl::StatusOr<CacheFolder> Open(const std::string& cache_dir, uint64_t model_id);

  const std::filesystem::path& path() const { return path_; }
  std::vector<std::string> List() const;
  // Evicts other models, least recently used first, if that frees `bytes` of the disk; otherwise
  // FailedPrecondition.
  absl::Status MakeRoom(int64_t bytes) const;
  // The file appears whole or not at all, but may not survive a power cut so.
  absl::Status Write(const std::string& name, std::string_view bytes) const;

 private:
  CacheFolder(std::filesystem::path path, Descriptor lock);

  std::filesystem::path path_;
  Descriptor lock_;  // The folder itself, under a shared flock.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_DELIVERY_CACHE_FOLDER_H_
