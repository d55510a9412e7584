// The deployment and the requests behind one lock. Every call may come from any thread.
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
#include "coordinator/deployment/coordinator_options.h"
#include "coordinator/deployment/deployment.h"
#include "coordinator/scheduling/dispatcher.h"

namespace plimsoll {

class Coordinator {
 public:
  using Clock = std::function<absl::Time()>;

  // `model` must outlive it.
  Coordinator(const Model& model, const CoordinatorOptions& options, Clock clock);

  // From workers' streams. `link` must stay valid until Leave.
  absl::StatusOr<WorkerId> Join(const v1::Hello& hello, WorkerConnection* link);
  void Receive(WorkerId id, const v1::WorkerMessage& message);
  void Leave(WorkerId id);
  // Call several times a second.
  void Tick();
  // Counts those calls, for a watchdog.
  int64_t ticks() const;
  // For the next plan. It does not cause one.
  void SetMeasuredLinks(std::vector<MeasuredLink> links);

  // Requests are taken during a recovery too, and wait for it.
  absl::StatusOr<std::shared_ptr<Mailbox>> Submit(Job job);
  // What has been sampled, or nothing after `wait`. An error comes after the tokens before it.
  absl::StatusOr<std::vector<SampledToken>> Collect(Mailbox& mailbox, absl::Duration wait);
  void Stop(const Mailbox& mailbox, int choice);
  void Cancel(const Mailbox& mailbox);

  // The answers in the order of the assignment's seats. This call alone waits for the workers.
  absl::StatusOr<std::vector<v1::Probed>> Probe(const v1::Probe& probe);

  // Takes no more requests.
  void Drain();
  // Fails the requests that remain, and ends the workers' streams.
  void ShutDown();

  absl::Status Readiness() const;
  // Why the first deployment can never succeed.
  absl::Status fatal() const;
  // The recovery timeout has passed with no plan serving.
  bool has_given_up() const;
  bool idle() const;
  int context() const;
  std::optional<Assignment> assignment() const;
  // The devices as they were before this model took their memory.
  Cluster cluster() const;
  v1::GetStatusResponse Describe() const;
  // Returns when the deployment's phase changes, or after `wait`.
  void AwaitChange(absl::Duration wait) const;
  const ModelSpec& model() const { return model_.spec; }

 private:
  using Lock = std::unique_lock<std::mutex>;

  void PassTimeLocked();
  absl::Status TakesRequestsLocked() const;
  void DispatchAndNotify(Lock lock);

  const Model& model_;
  const CoordinatorOptions options_;
  const Clock clock_;

  mutable std::mutex mutex_;
  mutable std::condition_variable phase_changed_;
  Deployment deployment_;
  Dispatcher dispatcher_;
  Deployment::Phase notified_phase_ = Deployment::Phase::kWaiting;
  int context_ = 0;            // Of the last plan that served.
  int64_t serving_epoch_ = 0;  // Likewise.
  absl::Time last_tick_ = absl::InfiniteFuture();
  // What counts against the recovery timeout, since a plan last served.
  absl::Duration outage_;
  absl::Duration context_outage_;  // The same, since one served with room for every request.
  int64_t ticks_ = 0;
  bool has_refused_for_context_ = false;  // Since the last tick, for want of a lost worker.
  bool draining_ = false;
  bool shut_down_ = false;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_CORE_COORDINATOR_H_
