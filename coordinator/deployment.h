// Takes the workers from joining to serving, and back there after a loss. A state machine with no
// threads and no clock: events come in with the time, and messages go out through WorkerLinks.
//
// deployment.cc decides when an epoch must end; deployment_phases.cc takes the next one from its
// survey to serving.
#ifndef PLIMSOLL_COORDINATOR_DEPLOYMENT_H_
#define PLIMSOLL_COORDINATOR_DEPLOYMENT_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/assignment.h"
#include "coordinator/coordinator_options.h"
#include "coordinator/demand.h"
#include "coordinator/journal.h"
#include "coordinator/plan_chooser.h"
#include "coordinator/probation.h"
#include "coordinator/roster.h"
#include "coordinator/stall_detector.h"
#include "model/model.h"

namespace plimsoll {

class Deployment {
 public:
  enum class Phase { kWaiting, kSurveying, kConnecting, kLoading, kServing };

  // `model` must outlive it.
  Deployment(const Model& model, const CoordinatorOptions& options, uint64_t incarnation);

  absl::StatusOr<WorkerId> Join(const v1::Hello& hello, WorkerLink* link, absl::Time now);
  void Leave(WorkerId id, std::string_view reason, absl::Time now);
  // Returns the message's StepDone if the requests should see it.
  const v1::StepDone* Receive(WorkerId id, const v1::WorkerMessage& message, absl::Time now);
  // Call several times a second.
  void Tick(absl::Time now, const Demand& demand);

  // To every worker of the plan, stamped with the epoch.
  void Broadcast(v1::CoordinatorMessage message);
  // While serving. Each answer appears as its Member::probed.
  void StartProbe(const v1::Probe& probe);
  // Gives up the epoch, and tries again after a pause that grows while failures repeat.
  void Abandon(const absl::Status& failure, absl::Time now);
  // For the next plan.
  void SetMeasuredLinks(std::vector<MeasuredLink> links) {
    roster_.SetMeasuredLinks(std::move(links));
  }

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
  // The latest, which need not fit.
  const std::optional<Assignment>& assignment() const { return assignment_; }
  // The worker's place in this epoch's plan.
  std::optional<Assignment::Seat> SeatOf(WorkerId id) const;
  const Roster& roster() const { return roster_; }
  const Journal& journal() const { return journal_; }
  int64_t recoveries() const { return recoveries_; }

 private:
  // deployment.cc
  void OnHeartbeat(WorkerId id, const v1::Heartbeat& vitals);
  void OnFailed(WorkerId id, const v1::Failed& failed);
  void SetAside(WorkerId id, std::string_view reason);
  void BlameForLink(WorkerId reporter, std::string_view reason);
  void KeepInTouch();
  void CheckSteps(const Demand& demand);
  void ConsiderNewcomers(const Demand& demand);
  void ConsiderLeavers();
  bool WantsAnotherPlan(const Demand& demand) const;
  void Dismiss(WorkerId id);
  void DismissLeavers();
  void Note(LogLevel level, std::string_view text);
  void Send(WorkerId id, v1::CoordinatorMessage message);

  // deployment_phases.cc
  void EndEpoch(Phase next, std::string detail);
  void Survey();
  void Finish(WorkerId id, const v1::WorkerMessage& message);
  absl::Status MakeAssignment();
  void Connect();
  void Load();
  void StartServing();
  std::string WhatIsMissing() const;

  const Model& model_;
  const CoordinatorOptions options_;
  Roster roster_;
  Probation probation_{roster_};
  PlanChooser chooser_;
  StallDetector stalls_;
  Journal journal_;
  absl::Time now_;  // Of the event in hand.
  absl::Time last_tick_ = absl::InfiniteFuture();
  absl::Time last_heartbeat_ = absl::InfinitePast();

  v1::Epoch epoch_;
  Phase phase_ = Phase::kWaiting;
  std::string detail_;
  absl::Status fatal_;
  std::optional<Assignment> assignment_;
  std::vector<WorkerId> surveyed_;     // The workers that this epoch may use.
  std::set<WorkerId> awaited_;         // Those that have yet to finish this phase.
  std::set<WorkerId> considered_;      // Those, and later ones that were weighed against its plan.
  std::optional<int> better_context_;  // Of a better plan with those later ones.
  std::optional<int> context_without_leavers_;  // If the plan has any. 0: nothing fits.
  bool is_winding_down_ = false;
  bool is_short_of_workers_ = false;
  std::optional<int64_t> last_culprit_epoch_;  // When a worker was last set aside.
  absl::Time retry_at_ = absl::InfiniteFuture();

  // Since a plan last served.
  bool last_failure_had_culprit_ = false;
  int replans_for_links_ = 0;
  bool links_were_forgotten_ = false;
  int failures_in_a_row_ = 0;
  std::set<std::string> lost_devices_;
  bool is_recovering_ = false;
  int64_t recoveries_ = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_DEPLOYMENT_H_
