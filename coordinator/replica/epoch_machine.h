// Takes a replica's workers from joining to serving, and back there after a loss. A state machine
// with no threads and no clock. It never runs the planner: it leaves a PlanQuery to be taken, and
// the answer comes back as an event.
//
// epoch_machine.cc takes the events, and ends an epoch that has failed or can be improved on.
// epoch_phases.cc takes the next one from its survey to serving.
#ifndef PLIMSOLL_COORDINATOR_REPLICA_EPOCH_MACHINE_H_
#define PLIMSOLL_COORDINATOR_REPLICA_EPOCH_MACHINE_H_

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/fleet/fleet.h"
#include "coordinator/replica/absences.h"
#include "coordinator/replica/assignment.h"
#include "coordinator/replica/coordinator_options.h"
#include "coordinator/replica/plan_chooser.h"
#include "coordinator/replica/plan_review.h"
#include "coordinator/replica/stall_detector.h"
#include "coordinator/scheduling/demand.h"
#include "coordinator/scheduling/incident.h"
#include "model/model.h"

namespace plimsoll {

class EpochMachine {
 public:
  // In the order in which an epoch passes through them.
  enum class Phase {
    kWaiting,  // For workers, or for the pause after a failure to end.
    kSurveying,
    kPlanning,
    kConnecting,
    kReplanning,  // With the memory that NCCL's links really took.
    kLoading,
    kServing,
    // A plan that is to be replaced finishes its steps first, or a GPU could be left waiting for a
    // peer that has dropped one. It serves again if the reason goes away.
    kWindingDown,
  };

  // It uses the workers that `fleet` leases to `lessee`. Those two and `model` must outlive it.
  EpochMachine(Fleet& fleet, const Lessee& lessee, const Model& model,
               const CoordinatorOptions& options);
  EpochMachine(const EpochMachine&) = delete;

  // These four are as in Lessee.
  void OnLeased(WorkerId id);
  // Returns the message's StepDone if the requests should see it.
  const v1::StepDone* OnMessage(WorkerId id, const v1::WorkerMessage& message);
  void OnLost(WorkerId id, std::string_view reason);
  void OnCrash(int64_t epoch, const std::string& device);
  // Drops any answer but the one that it is waiting for.
  void OnPlanned(PlanAnswer answer, const Demand& demand);
  // Call after each of the fleet's ticks, with what that returned.
  void Tick(absl::Duration elapsed, const Demand& demand);
  // The workers that it has no use for now, and can give up without a new plan.
  std::vector<WorkerId> Spares() const;
  // Call before one of those goes to another lessee, or any worker while it is waiting.
  void GiveUp(WorkerId id);
  // What its entries in the journal start with, once there are other replicas.
  void SetName(std::string name) { name_ = std::move(name); }
  // A request was refused that an earlier plan had room for.
  void NoteRefusalForContext() { review_.NoteRefusalForContext(); }

  // Sends the message to every worker of the plan, stamped with the epoch.
  void Broadcast(v1::CoordinatorMessage message);
  // The same, to the one that samples.
  void SendToSampler(v1::CoordinatorMessage message);
  // Call only while serving. The answers appear in probed().
  void StartProbe(const v1::Probe& probe);
  // Gives up the epoch, and tries again after a pause that grows while failures repeat.
  void Abandon(const absl::Status& failure);

  // The query that has arisen since the last call. It makes every earlier one stale.
  std::optional<PlanQuery> TakePlanQuery() { return std::exchange(epoch_.query, std::nullopt); }
  // Those since the last call. Their epochs have ended.
  std::vector<Incident> TakeIncidents() { return std::exchange(incidents_, {}); }
  // Whether workers are fetching or reading shards, and have lately got further.
  bool IsLoadAdvancing() const;

  Phase phase() const { return phase_; }
  bool is_serving() const { return phase_ >= Phase::kServing; }
  // It waits because too few workers were ready, or nothing fitted on them.
  bool is_short_of_workers() const {
    return phase_ == Phase::kWaiting && setbacks_.is_short_of_workers;
  }
  int64_t epoch() const { return epoch_.id.number(); }
  bool has_served() const { return longest_context() > 0; }
  int longest_context() const { return chooser_.longest_context(); }
  const std::string& detail() const { return detail_; }
  // Why it cannot go on: the first deployment can never succeed, or the planner hangs.
  const absl::Status& fatal() const { return fatal_; }
  // The latest plan with its workers. It may be one that does not fit.
  const std::optional<Assignment>& assignment() const { return assignment_; }
  // The worker's place in this epoch's plan.
  std::optional<Assignment::Seat> SeatOf(WorkerId id) const;
  // What the latest plan takes in that seat, as Member::claimed_bytes.
  int64_t ClaimOf(const Assignment::Seat& seat) const;
  const std::map<WorkerId, v1::Probed>& probed() const { return epoch_.probed; }
  int64_t recoveries() const { return recoveries_; }

 private:
  // How the last plan or attempt ended.
  enum class Ending {
    kByChoice,   // Or none has ended since a plan began to serve.
    kBlameless,  // A loss, or a failure for which nobody was set aside.
    kCulprit,    // A failure for which a worker was.
  };

  // What ends with the epoch.
  struct Epoch {
    v1::Epoch id;
    absl::Time start;
    std::vector<WorkerId> surveyed;  // The workers that it may use.
    std::set<WorkerId> awaited;      // Those that have yet to finish this phase.
    std::optional<PlanQuery> query;  // Until it is taken.
    int64_t awaited_plan = 0;        // That query's number, until it is answered.
    absl::Time retry_at = absl::InfiniteFuture();
    Ending if_it_fails = Ending::kBlameless;
    bool connects_over_rdma = false;  // Between hosts.
    std::map<WorkerId, v1::Probed> probed;
  };

  // What has gone wrong since a plan last began to serve.
  struct Setbacks {
    Ending last_ending = Ending::kByChoice;
    int failures = 0;
    int rdma_failures = 0;  // In a row.
    int replans_for_links = 0;
    int replans_for_newcomers = 0;
    bool has_forgotten_links = false;
    bool is_short_of_workers = false;  // Too few were ready, or nothing fitted, when last tried.
    std::set<std::string> lost_devices;
  };

  // epoch_machine.cc
  bool has_plan() const { return phase_ >= Phase::kConnecting; }
  // Nobody else will come, and nothing has served, so a failure can be the end.
  bool is_last_resort() const { return !has_served() && options_.roster_is_complete; }
  bool was_surveyed(WorkerId id) const { return std::ranges::count(epoch_.surveyed, id) > 0; }
  void Note(LogLevel level, std::string_view text);
  void OnProgress(Member& member, const v1::Progress& progress);
  void OnFailed(WorkerId id, const v1::Failed& failed);
  void SetAside(WorkerId id, std::string_view reason);
  void BlameForLink(WorkerId reporter, std::string_view reason);
  void FailEpoch(const absl::Status& failure, bool is_fatal, absl::Duration pause);
  bool DependsOn(WorkerId id) const;
  void CheckSurvey();
  void CheckPlanner(absl::Duration elapsed);
  void NoteAbsences();
  void CheckSteps(const Demand& demand);
  void FollowReview(const Demand& demand);
  void Dismiss(WorkerId id);
  void DismissLeavers();

  // epoch_phases.cc
  void StartEpoch(Phase phase, std::string detail, std::vector<WorkerId> surveyed = {});
  void Survey();
  bool AwaitHolders(const std::vector<WorkerId>& workers);
  void OnPhaseReply(WorkerId id, const v1::WorkerMessage& message);
  void AskForPlan(PlanQuery::Goal goal, const std::vector<WorkerId>& workers);
  absl::Status Adopt(absl::StatusOr<Assignment> planned);
  void OnFirstPlan(absl::StatusOr<Assignment> planned);
  bool ForgetLinks();
  void Connect();
  void SuspectRdma();
  void OnConnected();
  void OnSecondPlan(absl::StatusOr<Assignment> planned);
  void Load();
  void ExplainNewPlan(int kept_shards);
  void StartServing();
  std::string WhatIsMissing() const;

  Fleet& fleet_;
  Roster& roster_;  // The fleet's.
  const Lessee& lessee_;
  const Model& model_;
  const CoordinatorOptions options_;
  PlanChooser chooser_;
  PlanReview review_{fleet_, lessee_, model_, chooser_};
  StallDetector stalls_;
  Absences absences_;

  Phase phase_ = Phase::kWaiting;
  Epoch epoch_;
  Setbacks setbacks_;
  std::string name_;
  std::string detail_;
  absl::Status fatal_;
  std::optional<Assignment> assignment_;
  std::vector<Incident> incidents_;
  absl::Time last_load_progress_ = absl::InfinitePast();
  int64_t plans_asked_ = 0;
  absl::Duration waited_for_planner_;  // Since it last answered any query.
  int64_t recoveries_ = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_REPLICA_EPOCH_MACHINE_H_
