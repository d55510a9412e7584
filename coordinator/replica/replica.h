// One copy of a model in service: an epoch machine, the dispatcher that holds its requests, and the
// rules by which requests wait while it recovers. It has no threads, no clock and no lock.
#ifndef PLIMSOLL_COORDINATOR_REPLICA_REPLICA_H_
#define PLIMSOLL_COORDINATOR_REPLICA_REPLICA_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/replica/epoch_machine.h"
#include "coordinator/scheduling/dispatcher.h"

namespace plimsoll {

absl::Status ShuttingDown();

class Replica final : public Lessee {
 public:
  // `fleet` and `model` must outlive it.
  // `next_sequence` is as for Dispatcher.
  Replica(Fleet& fleet, const Model& model, const CoordinatorOptions& options,
          std::shared_ptr<SequenceId> next_sequence);

  void OnLeased(WorkerId id) override { epochs_.OnLeased(id); }
  void OnMessage(WorkerId id, const v1::WorkerMessage& message) override;
  void OnLost(WorkerId id, std::string_view reason) override { epochs_.OnLost(id, reason); }
  void OnCrash(int64_t epoch, const std::string& device) override {
    epochs_.OnCrash(epoch, device);
  }
  void OnPlanned(PlanAnswer answer);
  // `elapsed` is what the fleet's tick returned.
  void Tick(absl::Duration elapsed);

  // Requests are taken during a recovery too, and wait for it.
  absl::StatusOr<std::shared_ptr<Mailbox>> Submit(Job job);
  // Takes no more requests.
  void Drain();

  // Call after every event, and after every change to the dispatcher. Tells that of epochs which
  // have ended or begun to serve, and sends the steps that have become possible.
  // Incidents go to `weigh` before that, since their requests may be with another replica by now.
  void Dispatch(const std::function<void(Incident)>& weigh);

  absl::Status Readiness() const;
  absl::Status TakesRequests() const;
  // Whether a request that it is given now will run.
  bool is_open() const {
    return epochs_.phase() == EpochMachine::Phase::kServing && dispatched_epoch_ == epochs_.epoch();
  }
  // Since a plan last served, less the time that loads took.
  absl::Duration outage() const { return outage_; }
  bool is_draining() const { return is_draining_; }
  // Of the last plan that served; 0 before the first.
  int context() const { return context_; }
  EpochMachine& epochs() { return epochs_; }
  const EpochMachine& epochs() const { return epochs_; }
  Dispatcher& dispatcher() { return dispatcher_; }
  const Dispatcher& dispatcher() const { return dispatcher_; }

 private:
  Demand demand() const;
  void PassTime(absl::Duration elapsed);

  const CoordinatorOptions options_;
  EpochMachine epochs_;
  Dispatcher dispatcher_;
  std::optional<int64_t> dispatched_epoch_;  // The one that the dispatcher takes to be serving.
  int context_ = 0;
  // What counts against the recovery timeout, since a plan last served.
  absl::Duration outage_;
  bool is_draining_ = false;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_REPLICA_REPLICA_H_
