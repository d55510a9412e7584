// The fleet and the models on it, behind one lock and on one clock. Every call may come from any
// thread. Nothing slow happens under the lock: text is the router's, and masks and plans are made
// outside.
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
#include "coordinator/sharing/allotter.h"

namespace plimsoll {

struct ModelToDeploy {
  std::shared_ptr<const Model> model;  // Its spec's name is the one that it is served under.
  CoordinatorOptions options;
};

class Coordinator {
 public:
  using Clock = std::function<absl::Time()>;
  // Is called outside the lock. It passes the query's Answer() to OnPlanned, then or later, but may
  // drop a query once it has one of that replica's with a higher number.
  using Planner = std::function<void(PlanQuery)>;
  // Is called outside the lock. It passes the order's Make() to OnMaskMade, then or later.
  using MaskMaker = std::function<void(MaskOrder)>;
  // Is called outside the lock. It passes the query's Answer() to OnAllotted, then or later.
  using AllotmentMaker = std::function<void(AllotmentQuery)>;

  // With no `planner`, the thread that causes a plan also makes it, and likewise for the others.
  explicit Coordinator(Clock clock, Planner planner = nullptr, MaskMaker mask_maker = nullptr,
                       AllotmentMaker allotment_maker = nullptr);
  // With a first model, which must outlive it.
  Coordinator(const Model& model, const CoordinatorOptions& options, Clock clock,
              Planner planner = nullptr, MaskMaker mask_maker = nullptr);

  // Models that are added together share out the free memory. No two may have one name. The handles
  // must not be used once the coordinator is gone.
  std::vector<std::shared_ptr<ModelHandle>> AddModels(const std::vector<ModelToDeploy>& models);

  // From workers' streams. `link` must stay valid until Leave.
  absl::StatusOr<WorkerId> Join(const v1::Hello& hello, WorkerConnection* link);
  void Receive(WorkerId id, const v1::WorkerMessage& message);
  void Leave(WorkerId id);
  void OnPlanned(PlanAnswer answer);
  void OnMaskMade(MadeMask made);
  void OnAllotted(AllotmentAnswer answer);
  // Call several times a second.
  void Tick();
  // Counts those calls, for a watchdog.
  int64_t ticks() const;
  // For the next plan. It does not cause one.
  void SetMeasuredLinks(std::vector<MeasuredLink> links);

  // These are for the commands that serve one model, and are about the first that was added. It
  // must not be unloaded, and its handle must be kept. The last two are about its first replica.
  ReplicaHandle& replica() const { return *first_handle_.lock(); }
  const ModelSpec& model() const;
  std::optional<Assignment> assignment() const;
  // The answers in the order of the assignment's seats. This call alone waits for the workers.
  absl::StatusOr<std::vector<v1::Probed>> Probe(const v1::Probe& probe);

  // Takes no more requests.
  void Drain();
  // Fails the requests that remain, and ends the workers' streams.
  void ShutDown();

  // OK while any model takes requests, or there is none.
  absl::Status Readiness() const;
  // Why it cannot go on: a model that is not optional can never be deployed, or the planner hangs.
  absl::Status fatal() const;
  // The recovery timeout has passed with no plan of any model serving.
  bool has_given_up() const;
  bool idle() const;
  // The devices as they were before any model took their memory.
  Cluster cluster() const;
  v1::GetStatusResponse Describe() const;
  v1::ListModelsResponse ListModels() const;
  // Returns when a replica's phase changes, or after `wait`.
  void AwaitChange(absl::Duration wait) const;

 private:
  class Handle;
  using Lock = std::unique_lock<std::mutex>;

  // What is done once the lock has been let go, so that the workers wait for none of it.
  struct Errands;

  // Runs `event` under the lock, with the fleet's time set, unless the coordinator has shut down.
  // Any replica may be affected.
  template <typename Event>
  void TakeEvent(const Event& event);
  // The same for the events of each step, which must not take longer with more replicas. `event`
  // returns the one that it concerns, if any.
  template <typename Event>
  void TakeReplicaEvent(const Event& event);
  void DispatchAndNotify(Lock lock);
  void DispatchAndNotify(Lock lock, const Allotter::Employer& employer);
  void Run(Errands errands, Lock lock);
  Allotter::Employer FirstReplica() const;

  const Clock clock_;
  const Planner planner_;
  const MaskMaker mask_maker_;
  const AllotmentMaker allotment_maker_;

  mutable std::mutex mutex_;
  mutable std::condition_variable phase_changed_;
  Fleet fleet_;
  Allotter allotter_{fleet_};
  const std::shared_ptr<SequenceId> next_sequence_ = std::make_shared<SequenceId>(0);
  // Set by the first call of AddModels, before any other thread knows of them.
  std::weak_ptr<ModelHandle> first_handle_;
  std::shared_ptr<ModelHandle> own_handle_;  // If the constructor added the model.
  bool has_added_models_ = false;
  int64_t ticks_ = 0;
  bool is_draining_ = false;
  bool shut_down_ = false;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_CORE_COORDINATOR_H_
