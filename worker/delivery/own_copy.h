#ifndef PLIMSOLL_WORKER_DELIVERY_OWN_COPY_H_
#define PLIMSOLL_WORKER_DELIVERY_OWN_COPY_H_

#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "worker/delivery/delivery_client.h"

namespace plimsoll {

// Compares all of `wanted` in a worker's own copy of the model with the coordinator's, by
// checksums, and says where it first differs. A file that the coordinator has no copy of is
// compared whole with the hub's checksum. The headers must be equal. What was found equal is noted
// in the cache, if that can be written, and is not read again until either copy changes.
absl::StatusOr<std::optional<std::string>> FindDifference(const Model& own,
                                                          std::span<const Extent> wanted,
                                                          const DeliveryClient& client,
                                                          const std::string& cache_dir,
                                                          const SupplyProgress& progress);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_DELIVERY_OWN_COPY_H_
