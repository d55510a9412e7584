// The fleet and its replica, behind one lock and on one clock. Every call may come from any thread.
// Nothing slow happens under the lock: text is the router's, and masks and plans are made outside.
#ifndef PLIMSOLL_COORDINATOR_CORE_COORDINATOR_H_
#define PLIMSOLL_COORDINATOR_CORE_COORDINATOR_H_

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/core/replica_handle.h"
#include "coordinator/fleet/fleet.h"
#include "coordinator/replica/replica.h"

namespace plimsoll {

class Coordinator {
 public:
  using Clock = std::function<absl::Time()>;
  // Is called outside the lock. It passes the query's Answer() to OnPlanned, then or later, but may
  // drop a query once it has one with a higher number.
  using Planner = std::function<void(PlanQuery)>;
  // Is called outside the lock. It passes the order's Make() to OnMaskMade, then or later.
  using MaskMaker = std::function<void(MaskOrder)>;

  // `model` must outlive it. With no `planner`, the thread that causes a plan also makes it, and
  // likewise for masks.
  Coordinator(const Model& model, const CoordinatorOptions& options, Clock clock,
              Planner planner = nullptr, MaskMaker mask_maker = nullptr);

  // From workers' streams. `link` must stay valid until Leave.
  absl::StatusOr<WorkerId> Join(const v1::Hello& hello, WorkerConnection* link);
  void Receive(WorkerId id, const v1::WorkerMessage& message);
  void Leave(WorkerId id);
  void OnPlanned(PlanAnswer answer);
  void OnMaskMade(MadeMask made);
  // Call several times a second.
  void Tick();
  // Counts those calls, for a watchdog.
  int64_t ticks() const;
  // For the next plan. It does not cause one.
  void SetMeasuredLinks(std::vector<MeasuredLink> links);

  // For requests.
  ReplicaHandle& replica() const { return *handle_; }

  // The answers in the order of the assignment's seats. This call alone waits for the workers.
  absl::StatusOr<std::vector<v1::Probed>> Probe(const v1::Probe& probe);

  // Takes no more requests.
  void Drain();
  // Fails the requests that remain, and ends the workers' streams.
  void ShutDown();

  absl::Status Readiness() const { return replica().Readiness(); }
  // Why it cannot go on: the first deployment can never succeed, or the planner hangs.
  absl::Status fatal() const;
  // The recovery timeout has passed with no plan serving.
  bool has_given_up() const;
  bool idle() const;
  std::optional<Assignment> assignment() const;
  // The devices as they were before this model took their memory.
  Cluster cluster() const;
  v1::GetStatusResponse Describe() const;
  // Returns when the replica's phase changes, or after `wait`.
  void AwaitChange(absl::Duration wait) const;
  const ModelSpec& model() const { return model_.spec; }

 private:
  class Handle;
  using Lock = std::unique_lock<std::mutex>;

  // Runs `event` under the lock, with the fleet's time set, unless the coordinator has shut down.
  template <typename Event>
  void TakeEvent(const Event& event);
  void DispatchAndNotify(Lock lock);

  const Model& model_;
  const Clock clock_;
  const Planner planner_;
  const MaskMaker mask_maker_;

  mutable std::mutex mutex_;
  mutable std::condition_variable phase_changed_;
  Fleet fleet_;
  Replica replica_;
  const std::unique_ptr<ReplicaHandle> handle_;
  EpochMachine::Phase notified_phase_ = EpochMachine::Phase::kWaiting;
  int64_t ticks_ = 0;
  bool shut_down_ = false;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_CORE_COORDINATOR_H_
