#ifndef PLIMSOLL_COORDINATOR_CORE_REPLICA_HANDLE_H_
#define PLIMSOLL_COORDINATOR_CORE_REPLICA_HANDLE_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/scheduling/dispatcher.h"

namespace plimsoll {

// A replica as a router sees it. Every call may come from any thread.
class ReplicaHandle {
 public:
  virtual ~ReplicaHandle() = default;

  // Requests are taken during a recovery too, and wait for it.
  virtual absl::StatusOr<std::shared_ptr<Mailbox>> Submit(Job job) = 0;
  // What has been sampled, or nothing after `wait`. An error comes after the tokens before it.
  virtual absl::StatusOr<std::vector<SampledToken>> Collect(Mailbox& mailbox,
                                                            absl::Duration wait) = 0;
  virtual void Stop(const Mailbox& mailbox, int choice) = 0;
  virtual void Cancel(const Mailbox& mailbox) = 0;

  virtual absl::Status Readiness() const = 0;
  // Of the last plan that served; 0 before the first.
  virtual int context() const = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_CORE_REPLICA_HANDLE_H_
