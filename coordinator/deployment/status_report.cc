#include "coordinator/deployment/status_report.h"

#include "absl/time/clock.h"
#include "base/version.h"
#include "coordinator/deployment/plan_proto.h"

namespace plimsoll {
namespace {

v1::State StateOf(Deployment::Phase phase) {
  switch (phase) {
    case Deployment::Phase::kWaiting:
      return v1::STATE_WAITING;
    case Deployment::Phase::kSurveying:
    case Deployment::Phase::kConnecting:
      return v1::STATE_PLANNING;
    case Deployment::Phase::kLoading:
      return v1::STATE_LOADING;
    case Deployment::Phase::kServing:
      return v1::STATE_SERVING;
  }
  return v1::STATE_UNSPECIFIED;
}

v1::Worker WorkerReport(const Deployment& deployment, WorkerId id) {
  const Member& member = deployment.roster().at(id);
  v1::Worker worker = member.status;
  worker.set_host(member.hello.host());
  worker.set_address(member.hello.address());
  worker.set_pid(member.hello.pid());
  worker.set_steps(member.vitals.steps());
  worker.set_step_seconds(member.vitals.step_seconds());
  *worker.mutable_device() = member.hello.device();
  worker.mutable_device()->set_free_bytes(deployment.roster().BudgetBytes(id));
  if (const std::optional<Assignment::Seat> seat = deployment.SeatOf(id)) {
    worker.set_stage(seat->stage);
    worker.set_rank(seat->rank);
    worker.set_planned_bytes(deployment.assignment()->PlacementOf(*seat).arena_bytes());
  }
  return worker;
}

}  // namespace

v1::GetStatusResponse StatusReport(const Deployment& deployment, const ModelSpec& model,
                                   absl::Time now) {
  v1::GetStatusResponse status;
  status.set_version(Version());
  status.set_model(model.name);
  status.set_state(StateOf(deployment.phase()));
  status.set_detail(deployment.detail());
  status.set_epoch(deployment.epoch());
  for (const WorkerId id : deployment.roster().All()) {
    *status.add_workers() = WorkerReport(deployment, id);
  }
  if (const std::optional<Assignment>& assignment = deployment.assignment()) {
    ToProto(assignment->plan, model, assignment->cluster, status.mutable_plan());
  }
  status.set_recoveries(deployment.recoveries());
  const absl::Duration since_1970 = absl::Now() - absl::UnixEpoch();
  for (const Journal::Entry& entry : deployment.journal().entries()) {
    v1::ClusterEvent& event = *status.add_events();
    event.set_unix_seconds(absl::ToDoubleSeconds(since_1970 - (now - entry.time)));
    event.set_epoch(entry.epoch);
    event.set_is_warning(entry.level >= LogLevel::kWarning);
    event.set_text(entry.text);
  }
  return status;
}

}  // namespace plimsoll
