#ifndef PLIMSOLL_COORDINATOR_CORE_REPLICA_HANDLE_H_
#define PLIMSOLL_COORDINATOR_CORE_REPLICA_HANDLE_H_

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/scheduling/dispatcher.h"

namespace plimsoll {
namespace v1 {
class ModelStatus;
}  // namespace v1

// A model's replicas as a router sees them: one, to which it gives each job. Every call may come
// from any thread.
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

// The same, for whoever added the model.
class ModelHandle : public ReplicaHandle {
 public:
  // OK once every replica has served, or at once for a model that loads on demand. An error if it
  // was given up or unloaded before that. Until then, nothing.
  virtual std::optional<absl::Status> outcome() const = 0;
  virtual v1::ModelStatus Describe() const = 0;
  // It takes no more requests, and those in progress have 25 seconds.
  virtual void Unload() = 0;
  // It has been unloaded, and the workers have freed its memory.
  virtual bool is_gone() const = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_CORE_REPLICA_HANDLE_H_
