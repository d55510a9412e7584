#ifndef PLIMSOLL_WORKER_SESSION_SESSION_H_
#define PLIMSOLL_WORKER_SESSION_SESSION_H_

#include <functional>

#include "absl/status/status.h"
#include "worker/delivery/model_supply.h"
#include "worker/session/coordinator_stream.h"
#include "worker/session/device_state.h"

namespace plimsoll {

// Does as the coordinator says, epoch after epoch, until the stream ends. Returns why it did, with
// the links freed. The shard is kept for a short while, for the next coordinator.
absl::Status RunSession(DeviceState& device, CoordinatorStream& stream,
                        const std::function<void()>& on_accepted, const ModelSupply& supply);

// From now on SIGUSR1 makes this process's sessions ask the coordinator to let them go. It moves
// the plan off the device, and then ends the stream.
void CatchLeaveSignal();
bool IsLeaving();

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_SESSION_SESSION_H_
