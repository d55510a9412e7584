#include "coordinator/replica/status_report.h"

#include "absl/time/clock.h"
#include "base/version.h"
#include "coordinator/replica/plan_proto.h"

namespace plimsoll {
namespace {

v1::State StateOf(EpochMachine::Phase phase) {
  using Phase = EpochMachine::Phase;
  switch (phase) {
    case Phase::kWaiting:
      return v1::STATE_WAITING;
    case Phase::kSurveying:
    case Phase::kPlanning:
    case Phase::kConnecting:
    case Phase::kReplanning:
      return v1::STATE_PLANNING;
    case Phase::kLoading:
      return v1::STATE_LOADING;
    case Phase::kServing:
    case Phase::kWindingDown:
      return v1::STATE_SERVING;
  }
  return v1::STATE_UNSPECIFIED;
}

v1::Worker WorkerReport(const Roster& roster, const EpochMachine& epochs, WorkerId id,
                        const std::vector<WorkerId>& usable) {
  const Member& member = roster.at(id);
  v1::Worker worker = member.status;
  worker.set_host(member.hello.host());
  worker.set_address(member.hello.address());
  worker.set_pid(member.hello.pid());
  worker.set_steps(member.vitals.steps());
  worker.set_step_seconds(member.vitals.step_seconds());
  *worker.mutable_device() = member.hello.device();
  worker.mutable_device()->set_free_bytes(roster.BudgetBytes(id, usable));
  if (const std::optional<Assignment::Seat> seat = epochs.SeatOf(id)) {
    worker.set_stage(seat->stage);
    worker.set_rank(seat->rank);
    worker.set_planned_bytes(epochs.assignment()->PlacementOf(*seat).arena_bytes());
  }
  return worker;
}

}  // namespace

v1::GetStatusResponse StatusReport(const Fleet& fleet, const Replica& replica,
                                   const ModelSpec& model, absl::Time now) {
  const EpochMachine& epochs = replica.epochs();
  v1::GetStatusResponse status;
  status.set_version(Version());
  status.set_model(model.name);
  status.set_state(replica.is_draining() ? v1::STATE_STOPPING : StateOf(epochs.phase()));
  status.set_detail(epochs.detail());
  status.set_epoch(epochs.epoch());
  const std::vector<WorkerId> usable = fleet.roster().Usable();
  for (const WorkerId id : fleet.roster().All()) {
    *status.add_workers() = WorkerReport(fleet.roster(), epochs, id, usable);
  }
  if (const std::optional<Assignment>& assignment = epochs.assignment()) {
    ToProto(assignment->plan, model, assignment->cluster, status.mutable_plan());
  }
  status.set_recoveries(epochs.recoveries());
  const absl::Duration since_1970 = absl::Now() - absl::UnixEpoch();
  for (const Journal::Entry& entry : fleet.journal().entries()) {
    v1::ClusterEvent& event = *status.add_events();
    event.set_unix_seconds(absl::ToDoubleSeconds(since_1970 - (now - entry.time)));
    event.set_epoch(entry.epoch);
    event.set_is_warning(entry.level >= LogLevel::kWarning);
    event.set_text(entry.text);
  }
  replica.dispatcher().Describe(*status.mutable_activity());
  return status;
}

}  // namespace plimsoll
