#include "coordinator/sharing/status_report.h"

#include <algorithm>
#include <map>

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

// Of several replicas or models, the state of the one that is nearest to serving.
v1::State Furthest(v1::State one, v1::State other) {
  constexpr v1::State kOrder[] = {v1::STATE_UNSPECIFIED, v1::STATE_STOPPING, v1::STATE_WAITING,
                                  v1::STATE_PLANNING,    v1::STATE_LOADING,  v1::STATE_SERVING};
  return std::ranges::find(kOrder, one) > std::ranges::find(kOrder, other) ? one : other;
}

// The scheduler counts the sequences of steps that were lost until its next epoch starts, even
// those that have moved to another replica.
void ClearUsage(v1::Activity& activity) {
  activity.clear_running_sequences();
  activity.clear_used_kv_pages();
  activity.clear_used_window_pages();
  activity.clear_used_recurrent_states();
}

// Every field is a count.
void AddActivity(const v1::Activity& part, v1::Activity& sum) {
  const google::protobuf::Reflection& fields = *v1::Activity::GetReflection();
  for (int i = 0; i < v1::Activity::descriptor()->field_count(); ++i) {
    const google::protobuf::FieldDescriptor* field = v1::Activity::descriptor()->field(i);
    if (field->cpp_type() == google::protobuf::FieldDescriptor::CPPTYPE_INT32) {
      fields.SetInt32(&sum, field, fields.GetInt32(sum, field) + fields.GetInt32(part, field));
    } else {
      fields.SetInt64(&sum, field, fields.GetInt64(sum, field) + fields.GetInt64(part, field));
    }
  }
}

v1::Worker WorkerReport(const Roster& roster, const Allotter::Employer& employer, WorkerId id,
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
  if (employer.replica == nullptr) return worker;
  worker.set_model(employer.deployment->name());
  worker.set_replica(employer.replica->number);
  const EpochMachine& epochs = employer.replica->replica.epochs();
  if (const std::optional<Assignment::Seat> seat = epochs.SeatOf(id)) {
    worker.set_stage(seat->stage);
    worker.set_rank(seat->rank);
    worker.set_planned_bytes(epochs.assignment()->PlacementOf(*seat).arena_bytes());
  }
  return worker;
}

void AddModel(v1::ModelStatus model, v1::GetStatusResponse& status) {
  const bool takes_requests = model.on_demand() && model.state() != v1::STATE_STOPPING;
  status.set_state(Furthest(status.state(), takes_requests ? v1::STATE_SERVING : model.state()));
  AddActivity(model.activity(), *status.mutable_activity());
  for (const v1::ReplicaStatus& replica : model.replicas()) {
    status.set_epoch(std::max(status.epoch(), replica.epoch()));
    status.set_recoveries(status.recoveries() + replica.recoveries());
  }
  if (status.models().empty()) {
    status.set_model(model.name());
    status.set_detail(model.detail());
    if (!model.replicas().empty() && model.replicas(0).has_plan()) {
      *status.mutable_plan() = model.replicas(0).plan();
    }
  }
  *status.add_models() = std::move(model);
}

}  // namespace

v1::ModelStatus ModelReport(const Deployment& deployment, bool with_plans) {
  const Deployment::Standing& standing = deployment.standing;
  v1::ModelStatus model;
  model.set_name(deployment.name());
  model.set_source(Printable(deployment.model()->source));
  model.set_detail(deployment.Detail());
  model.set_on_demand(deployment.is_on_demand());
  model.set_context(deployment.has_served() ? deployment.context() : 0);
  model.set_moved_requests(deployment.moved_requests());
  const int present = static_cast<int>(deployment.replicas().size());
  const int wanted = deployment.options().plan.replicas.value_or(std::max(present, 1));
  model.set_wanted_replicas(standing.is_awake && !deployment.is_draining() ? wanted : 0);
  deployment.lobby().Describe(*model.mutable_activity());
  std::map<int, const DeployedReplica*> by_number;
  for (const auto& [id, one] : deployment.replicas()) by_number[one.number] = &one;
  for (const auto& [number, one] : by_number) {
    const EpochMachine& epochs = one->replica.epochs();
    v1::ReplicaStatus& replica = *model.add_replicas();
    replica.set_number(number);
    replica.set_state(StateOf(epochs.phase()));
    replica.set_detail(epochs.detail());
    replica.set_epoch(epochs.epoch());
    replica.set_recoveries(epochs.recoveries());
    if (const std::optional<Assignment>& assignment = epochs.assignment();
        assignment && with_plans) {
      ToProto(assignment->plan, deployment.model()->spec, assignment->cluster,
              replica.mutable_plan());
    }
    one->replica.dispatcher().Describe(*replica.mutable_activity());
    if (!epochs.is_serving() && one->replica.dispatcher().idle()) {
      ClearUsage(*replica.mutable_activity());
    }
    AddActivity(replica.activity(), *model.mutable_activity());
    model.set_state(Furthest(model.state(), replica.state()));
  }
  if (deployment.is_draining()) {
    model.set_state(v1::STATE_STOPPING);
  } else if (!standing.is_awake) {
    model.set_state(v1::STATE_ASLEEP);
  } else if (present == 0) {
    model.set_state(standing.problem.empty() ? v1::STATE_PLANNING : v1::STATE_WAITING);
  }
  return model;
}

v1::GetStatusResponse StatusReport(const Fleet& fleet, const Allotter& allotter, absl::Time now) {
  v1::GetStatusResponse status;
  status.set_version(Version());
  status.mutable_activity();
  for (const auto& deployment : allotter.deployments()) {
    if (!deployment->standing.is_gone)
      AddModel(ModelReport(*deployment, /*with_plans=*/true), status);
  }
  if (status.models().empty()) status.set_detail("there is no model; 'plimsoll load' adds one");
  // With no model, or only some that are being unloaded, it is there for the next load.
  if (status.state() == v1::STATE_UNSPECIFIED || status.state() == v1::STATE_STOPPING) {
    status.set_state(v1::STATE_SERVING);
  }
  std::map<const Lessee*, std::vector<WorkerId>> usable;
  for (const WorkerId id : fleet.roster().Usable())
    usable[fleet.roster().at(id).lessee].push_back(id);
  for (const WorkerId id : fleet.roster().All()) {
    const Lessee* lessee = fleet.roster().at(id).lessee;
    *status.add_workers() =
        WorkerReport(fleet.roster(), allotter.EmployerOf(lessee), id, usable[lessee]);
  }
  const absl::Duration since_1970 = absl::Now() - absl::UnixEpoch();
  for (const Journal::Entry& entry : fleet.journal().entries()) {
    v1::ClusterEvent& event = *status.add_events();
    event.set_unix_seconds(absl::ToDoubleSeconds(since_1970 - (now - entry.time)));
    event.set_epoch(entry.epoch);
    event.set_is_warning(entry.level >= LogLevel::kWarning);
    event.set_text(entry.text);
  }
  return status;
}

}  // namespace plimsoll
