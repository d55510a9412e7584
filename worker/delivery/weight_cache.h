#ifndef PLIMSOLL_WORKER_DELIVERY_WEIGHT_CACHE_H_
#define PLIMSOLL_WORKER_DELIVERY_WEIGHT_CACHE_H_

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/delivery/cache_folder.h"
#include "worker/delivery/chunk_set.h"
#include "worker/delivery/delivery_client.h"

namespace plimsoll {

// The coordinator's model files, as far as they have been fetched. Each chunk is a file, whose
// name holds its extent, its checksum and the stamp of the copy that it is known to match. So the
// folder's listing is the index, and there is none to lock or repair. Thread-safe.
class WeightCache {
 public:
  WeightCache(CacheFolder folder, DeliveryClient client);

  // Fetches what it lacks of `wanted`, once it has reserved the room. `progress` may be empty.
  absl::Status Fetch(std::span<const Extent> wanted, const SupplyProgress& progress);
  // Checks each chunk at its first use, and fetches whatever is absent or damaged.
  absl::Status Read(int file, int64_t offset, std::span<std::byte> out);

 private:
  struct Entry {
    uint64_t checksum = 0;
    uint64_t stamp = 0;
    bool is_intact = false;  // As this process has seen.
  };

  static std::string NameOf(const Extent& chunk, const Entry& entry);
  absl::Status SettleDoubts(std::span<const Extent> wanted, const SupplyProgress& progress);
  void Claim(std::span<const Extent> wanted);
  std::vector<std::string> UnclaimedChunks(std::span<const Extent> wanted) const;
  absl::Status Store(const Extent& chunk, uint64_t checksum, std::string_view bytes);
  absl::StatusOr<std::shared_ptr<const File>> OpenIntact(const Extent& chunk);

  const CacheFolder folder_;
  const DeliveryClient client_;
  std::recursive_mutex mutex_;
  std::map<Extent, Entry, ExtentOrder> entries_;
  ChunkSet held_;
  ChunkSet doubted_;  // Those with another stamp than the offer's.
  std::vector<Descriptor> claims_;
  std::map<Extent, std::shared_ptr<const File>, ExtentOrder> open_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_DELIVERY_WEIGHT_CACHE_H_
