#ifndef PLIMSOLL_WORKER_SESSION_H_
#define PLIMSOLL_WORKER_SESSION_H_

#include <functional>

#include "absl/status/status.h"
#include "kernels/backend.h"
#include "worker/coordinator_stream.h"
#include "worker/model_supply.h"

namespace plimsoll {

// Does as the coordinator says, epoch after epoch, until the stream ends. Returns why it did, with
// the device's memory freed.
absl::Status RunSession(Backend& backend, CoordinatorStream& stream,
                        const std::function<void()>& on_accepted,
                        const ModelSupply& supply = OpenSharedModel);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_SESSION_H_
