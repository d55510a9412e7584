#ifndef PLIMSOLL_COORDINATOR_SERVICES_HUB_RELAY_H_
#define PLIMSOLL_COORDINATOR_SERVICES_HUB_RELAY_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "model/files/digest.h"
#include "model/model.h"

namespace plimsoll {

// Lets a coordinator with no room for a hub model pass on parts of it, and only right ones. The hub
// states a checksum for a whole file alone, so each is first read through to check that. What is
// kept is a checksum of every block, and later reads must match those. Thread-safe.
class HubRelay {
 public:
  explicit HubRelay(Model model);

  // The model, with files whose reads are checked. Calls share the work of reading it through, and
  // one that is cancelled or fails leaves it to be resumed.
  absl::StatusOr<Model> Verify(const ProgressCallback& progress);

 private:
  absl::Status ReadNextPiece();

  std::timed_mutex mutex_;
  Model model_;
  size_t file_ = 0;  // Those before it are checked.
  int64_t offset_ = 0;
  Digest digest_;                    // These two are of that file, up to the offset.
  std::vector<uint64_t> checksums_;  // [blocks]
  int64_t total_bytes_ = 0;
  std::atomic<int64_t> done_bytes_ = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SERVICES_HUB_RELAY_H_
