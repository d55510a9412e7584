// A timed, value-checked transfer between two ranks, over any Communicator.
#ifndef PLIMSOLL_WORKER_LINKS_LINK_SPEED_H_
#define PLIMSOLL_WORKER_LINKS_LINK_SPEED_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace plimsoll {

struct LinkSpeed {
  double bytes_per_second = 0;  // In one direction.
  double latency_seconds = 0;   // One way.
};

// Sends messages of growing size to `peer`, which must call EchoForTiming with the same
// `largest_bytes`, and compares what comes back. Stops growing after about half a second. Takes
// twice `largest_bytes` of the device's memory meanwhile. A wrong value is DataLoss.
absl::StatusOr<LinkSpeed> TimeLink(Backend& backend, Communicator& link, int peer,
                                   int64_t largest_bytes);
absl::Status EchoForTiming(Backend& backend, Communicator& link, int peer, int64_t largest_bytes);

absl::Status DamagedTransfer(int64_t bytes);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_LINKS_LINK_SPEED_H_
