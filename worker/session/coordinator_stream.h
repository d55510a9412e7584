#ifndef PLIMSOLL_WORKER_SESSION_COORDINATOR_STREAM_H_
#define PLIMSOLL_WORKER_SESSION_COORDINATOR_STREAM_H_

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "worker/process/join_options.h"

namespace plimsoll {
namespace v1 {
class CoordinatorMessage;
class WorkerMessage;
}  // namespace v1

// One Join call, which ends if the coordinator falls silent.
class CoordinatorStream {
 public:
  // Sends `hello`. A failure to connect shows in Receive.
  static absl::StatusOr<std::unique_ptr<CoordinatorStream>> Open(const JoinOptions& options,
                                                                 const v1::WorkerMessage& hello);
  virtual ~CoordinatorStream() = default;

  // From any thread. A failure shows in Receive.
  virtual void Send(const v1::WorkerMessage& message) = 0;
  // Hands over each message, heartbeats too, until the stream ends. Returns why it did.
  virtual absl::Status Receive(const std::function<void(v1::CoordinatorMessage&&)>& handle) = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_SESSION_COORDINATOR_STREAM_H_
