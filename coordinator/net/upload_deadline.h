#ifndef PLIMSOLL_COORDINATOR_NET_UPLOAD_DEADLINE_H_
#define PLIMSOLL_COORDINATOR_NET_UPLOAD_DEADLINE_H_

#include <cstdint>
#include <functional>

#include "absl/status/status.h"
#include "coordinator/net/front_door.h"

namespace plimsoll {

// An HTTP body or a gRPC message that is on its way.
struct WatchedUpload {
  std::function<int64_t()> received_bytes;
  std::function<void(const absl::Status&)> refuse;
};

// Refuses the upload once it stalls or has taken kReadTimeout, unless `timer` is cancelled first.
// Until then it holds memory and a connection that others could use.
void SetUploadDeadline(Timer& timer, const DoorTimeouts& timeouts, WatchedUpload upload);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_UPLOAD_DEADLINE_H_
