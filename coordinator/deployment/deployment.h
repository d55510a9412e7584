// Takes the workers from joining to serving, and back there after a loss. A state machine with no
// threads and no clock: events come in with the time, and messages go out through
// WorkerConnections.
//
// deployment.cc ends an epoch that has failed, and deployment_changes.cc one that workers who come
// or go can improve on. deployment_phases.cc takes the next one from its survey to serving.
#ifndef PLIMSOLL_COORDINATOR_DEPLOYMENT_DEPLOYMENT_H_
#define PLIMSOLL_COORDINATOR_DEPLOYMENT_DEPLOYMENT_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/deployment/assignment.h"
#include "coordinator/deployment/coordinator_options.h"
#include "coordinator/deployment/plan_chooser.h"
#include "coordinator/deployment/stall_detector.h"
#include "coordinator/fleet/journal.h"
#include "coordinator/fleet/roster.h"
#include "coordinator/fleet/worker_backoff.h"
#include "coordinator/scheduling/demand.h"
#include "coordinator/scheduling/incident.h"
#include "model/model.h"

namespace plimsoll {

// A longer gap between ticks means that the coordinator itself was stopped or starved.
inline constexpr absl::Duration kLongestTick = absl::Seconds(1);

class Deployment {
 public:
  enum class Phase { kWaiting, kSurveying, kConnecting, kLoading, kServing };

  // `model` must outlive it.
  Deployment(const Model& model, const CoordinatorOptions& options, uint64_t incarnation);

  absl::StatusOr<WorkerId> Join(const v1::Hello& hello, WorkerConnection* link, absl::Time now);
  void Leave(WorkerId id, std::string_view reason, absl::Time now);
  // Returns the message's StepDone if the requests should see it.
  const v1::StepDone* Receive(WorkerId id, const v1::WorkerMessage& message, absl::Time now);
  // Call several times a second.
  void Tick(absl::Time now, const Demand& demand);

  // Sends the message to every worker of the plan, stamped with the epoch.
  void Broadcast(v1::CoordinatorMessage message);
  // Call only while serving. Each answer appears in its worker's Member::probed.
  void StartProbe(const v1::Probe& probe);
  // Gives up the epoch, and tries again after a pause that grows while failures repeat.
  void Abandon(const absl::Status& failure, absl::Time now);
  // The figures apply from the next plan on.
  void SetMeasuredLinks(std::vector<MeasuredLink> links) {
    roster_.SetMeasuredLinks(std::move(links));
  }

  // Those since the last call. Their epochs have ended.
  std::vector<Incident> TakeIncidents() { return std::exchange(incidents_, {}); }
  // Whether workers are fetching or reading shards, and have lately got further.
  bool IsLoadAdvancing(absl::Time now) const;

  Phase phase() const { return phase_; }
  // A plan that is to be replaced finishes its steps first, or a GPU could be left waiting for a
  // peer that has dropped one.
  bool takes_steps() const { return phase_ == Phase::kServing && !is_winding_down_; }
  int64_t epoch() const { return epoch_.number(); }
  bool has_served() const { return longest_context() > 0; }
  int longest_context() const { return chooser_.longest_context(); }
  const std::string& detail() const { return detail_; }
  // Why the first deployment can never succeed.
  const absl::Status& fatal() const { return fatal_; }
  // The latest plan with its workers. It may be one that does not fit.
  const std::optional<Assignment>& assignment() const { return assignment_; }
  // The worker's place in this epoch's plan.
  std::optional<Assignment::Seat> SeatOf(WorkerId id) const;
  const Roster& roster() const { return roster_; }
  const Journal& journal() const { return journal_; }
  int64_t recoveries() const { return recoveries_; }

 private:
  // A process that ended before it had answered the survey that followed its last step.
  struct LostProcess {
    std::string host;
    int supervisor_pid = 0;
    int pid = 0;
    int64_t epoch = 0;
  };

  // deployment.cc
  void NoteCrashBefore(const v1::Hello& hello);
  void OnHeartbeat(WorkerId id, const v1::Heartbeat& vitals);
  void OnProgress(Member& member, const v1::Progress& progress);
  void OnFailed(WorkerId id, const v1::Failed& failed);
  void SetAside(WorkerId id, std::string_view reason);
  void BlameForLink(WorkerId reporter, std::string_view reason);
  void CheckHeartbeats();
  void CheckSteps(const Demand& demand);
  void Note(LogLevel level, std::string_view text);
  void Send(WorkerId id, v1::CoordinatorMessage message);

  // deployment_changes.cc
  void ConsiderNewcomers(const Demand& demand);
  void StartPrefetches(const Assignment& candidate);
  void OnPrefetched(WorkerId id, const v1::Prefetched& prefetched);
  void ConsiderLeavers();
  bool WantsAnotherPlan(const Demand& demand) const;
  void ForgetBetterPlan();
  void Dismiss(WorkerId id);
  void DismissLeavers();

  // deployment_phases.cc
  void EndEpoch(Phase next, std::string detail);
  void Survey();
  void OnPhaseReply(WorkerId id, const v1::WorkerMessage& message);
  absl::Status MakeAssignment();
  void Connect();
  void SuspectRdma();
  void Load();
  void StartServing();
  std::string WhatIsMissing() const;

  const Model& model_;
  const CoordinatorOptions options_;
  Roster roster_;
  WorkerBackoff backoff_{roster_};
  PlanChooser chooser_;
  StallDetector stalls_;
  Journal journal_;
  absl::Time now_;  // Of the event in hand.
  absl::Time last_tick_ = absl::InfiniteFuture();
  absl::Time last_heartbeat_ = absl::InfinitePast();
  absl::Time last_load_progress_ = absl::InfinitePast();
  std::deque<LostProcess> lost_processes_;  // The latest, whose successors may report a crash.
  std::vector<Incident> incidents_;

  v1::Epoch epoch_;
  Phase phase_ = Phase::kWaiting;
  std::string detail_;
  absl::Status fatal_;
  std::optional<Assignment> assignment_;
  // The workers that this epoch may use.
  std::vector<WorkerId> surveyed_;
  // The workers that have yet to finish this phase.
  std::set<WorkerId> awaited_;
  // The surveyed workers, and later joiners for which a new plan has already been evaluated.
  std::set<WorkerId> considered_;
  // Set when the later joiners allow a better plan: the context that it would have.
  std::optional<int> better_context_;
  // The newcomers of that plan whose shards are not yet on their disks.
  std::set<WorkerId> prefetching_;
  // Set when a worker of the plan has asked to leave: the context without it, or 0 if nothing fits.
  std::optional<int> context_without_leavers_;
  bool is_winding_down_ = false;
  bool is_short_of_workers_ = false;
  std::optional<int64_t> last_culprit_epoch_;  // When a worker was last set aside.
  absl::Time retry_at_ = absl::InfiniteFuture();

  // The members below count from the last time that a plan served.
  bool last_failure_had_culprit_ = false;
  int replans_for_links_ = 0;
  bool links_were_forgotten_ = false;
  bool connects_over_rdma_ = false;  // Between hosts, in the last Connect.
  int rdma_failures_in_a_row_ = 0;
  int failures_in_a_row_ = 0;
  std::set<std::string> lost_devices_;
  bool is_recovering_ = false;
  int64_t recoveries_ = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_DEPLOYMENT_DEPLOYMENT_H_
