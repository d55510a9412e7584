#include "coordinator/sharing/allotter.h"

#include <algorithm>

#include "base/status.h"

namespace plimsoll {
namespace {

constexpr absl::Duration kLongestUnload = absl::Seconds(25);
// For a new replica that waits for workers. Then its devices are chosen afresh.
constexpr absl::Duration kLongestGathering = absl::Minutes(1);
constexpr absl::Duration kAllotmentRetryPause = absl::Seconds(10);

}  // namespace

Allotter::Allotter(Fleet& fleet) : fleet_(fleet), roster_(fleet.roster()) {
  fleet_.LeaseNewcomersTo(pool_);
}

void Allotter::Add(const std::vector<std::shared_ptr<Deployment>>& added) {
  const bool is_sole = !is_sharing_ && deployments_.empty() && added.size() == 1 &&
                       added[0]->options().plan.replicas == 1 && !added[0]->options().is_optional &&
                       !added[0]->is_on_demand();
  deployments_.insert(deployments_.end(), added.begin(), added.end());
  if (!is_sole) return BeginSharing();
  sole_replica_ = &AddReplica(*added[0], added[0]->options());
}

void Allotter::Unload(Deployment& deployment) {
  BeginSharing();
  if (!deployment.standing.unloads_by)
    deployment.standing.unloads_by = fleet_.now() + kLongestUnload;
  deployment.Drain();
}

void Allotter::BeginSharing() {
  is_sharing_ = true;
  for (const auto& deployment : deployments_) deployment->NameReplicas();
  DeployedReplica* sole = std::exchange(sole_replica_, nullptr);
  if (sole == nullptr) return;
  // A plan may be in the making, so until Follow knows better it claims all that it could have.
  sole->leases.arrivals_seen = roster_.latest_serial();
  sole->leases.full_size = 1;
  const std::vector<WorkerId> workers = fleet_.LeasedTo(sole->replica);
  for (const WorkerId id : workers) {
    Member& member = roster_.at(id);
    member.claimed_bytes = roster_.BudgetBytes(id, workers) - member.hello.device().context_bytes();
    sole->leases.seat_bytes = std::max(sole->leases.seat_bytes, member.claimed_bytes);
  }
}

void Allotter::OnJoined(WorkerId id) {
  if (!is_sharing_) return;
  Member& member = roster_.at(id);
  if (pool_.Has(id)) member.claimed_bytes = member.hello.label().claimed_bytes();
  roster_.CountNeighboursShards(id);
  for (const auto& [lessee, employer] : employers_) {
    employer.replica->leases.next_offer_at = absl::InfinitePast();
  }
}

void Allotter::Act() {
  if (!is_sharing_) return LeaseToSoleReplica();
  FinishUnloads();
  leases_.FulfilBookings();
  bool is_short = false;
  for (const auto& deployment : deployments_) {
    CheckReplicas(*deployment);
    for (auto& [id, one] : deployment->replicas()) {
      leases_.Follow(*deployment, one);
      is_short |= one.replica.epochs().is_short_of_workers();
    }
    const std::optional<absl::Duration> timeout = deployment->options().idle_timeout;
    if (timeout && deployment->standing.is_awake && deployment->idle()) {
      if (deployment->replicas().empty()) {  // Its requests were cancelled, or waited in vain.
        deployment->standing.is_awake = false;
      } else if (fleet_.now() - deployment->last_used() > *timeout) {
        PutToSleep(*deployment,
                   fmt::format("it has been idle for {}", absl::FormatDuration(*timeout)));
      }
    }
    Inherit(*deployment);
  }
  pool_.Tend([this](WorkerId id) { return HasHeir(id); }, is_short);
  Ask();
}

void Allotter::Follow(const Employer& employer) {
  if (is_sharing_) leases_.Follow(*employer.deployment, *employer.replica);
}

// A device may still have the processes of an earlier coordinator's models. One is enough.
void Allotter::LeaseToSoleReplica() {
  if (sole_replica_ == nullptr) return;
  for (const WorkerId id : fleet_.LeasedTo(pool_)) {
    const Member& member = roster_.at(id);
    const auto is_in_its_place = [&](WorkerId other) {
      return !pool_.Has(other) &&
             roster_.at(other).hello.process_number() != member.hello.process_number();
    };
    if (!pool_.IsRetiring(id) &&
        std::ranges::none_of(roster_.devices().at(member.device).workers, is_in_its_place)) {
      pool_.HandOut(id, sole_replica_->replica);
    }
  }
  pool_.Tend([](WorkerId /*id*/) { return false; }, /*is_short_of_workers=*/false);
}

DeployedReplica& Allotter::AddReplica(Deployment& deployment, const CoordinatorOptions& options) {
  DeployedReplica& one = deployment.AddReplica(++replicas_made_, options);
  employers_[&one.replica] = {&deployment, &one};
  return one;
}

void Allotter::DropReplica(Deployment& deployment, DeployedReplica& one) {
  employers_.erase(&one.replica);
  leases_.Drop(deployment, one);
}

void Allotter::DropReplicas(Deployment& deployment) {
  while (!deployment.replicas().empty()) {
    DropReplica(deployment, deployment.replicas().begin()->second);
  }
  // What did not fit may now.
  for (const auto& other : deployments_) other->standing.retry_at = absl::InfinitePast();
}

// A replica that fails before it has ever served is given up. Any other recovers by itself.
void Allotter::CheckReplicas(Deployment& deployment) {
  for (auto& [id, one] : deployment.replicas()) {
    const EpochMachine& epochs = one.replica.epochs();
    if (epochs.has_served()) continue;
    absl::Status failure = epochs.fatal();
    if (epochs.is_short_of_workers() && fleet_.now() - one.created_at > kLongestGathering) {
      failure.Update(Unavailable("{}; see the logs of the workers' hosts", epochs.detail()));
    }
    if (failure.ok()) continue;
    if (one.is_inherited) {  // Its devices suited other flags.
      fleet_.Note(LogLevel::kWarning, fmt::format("{}: {}", deployment.name(), Message(failure)));
      return DropReplica(deployment, one);
    }
    // Its files are the likelier cause, and other models should not lose the device for that.
    for (const WorkerId worker : fleet_.LeasedTo(one.replica)) {
      const bool is_final = deployment.options().roster_is_complete && !deployment.has_served();
      if (is_final && roster_.at(worker).is_set_aside()) fleet_.backoff().Pardon(worker);
    }
    DropReplica(deployment, one);
    return NoteFailure(deployment, failure);
  }
}

// Some replicas that it should have could not be made.
void Allotter::NoteFailure(Deployment& deployment, const absl::Status& failure) {
  Deployment::Standing& standing = deployment.standing;
  const CoordinatorOptions& options = deployment.options();
  const bool may_yet_fit = options.spill_may_follow && absl::IsResourceExhausted(failure);
  const auto is_inherited = [](const auto& entry) { return entry.second.is_inherited; };
  const bool is_final = options.roster_is_complete && !may_yet_fit && !deployment.has_served() &&
                        std::ranges::none_of(deployment.replicas(), is_inherited);
  // The command that this ends reports it.
  const bool is_fatal = is_final && !options.is_optional && !deployment.is_on_demand();
  if (std::exchange(standing.problem, Message(failure)) != Message(failure) && !is_fatal) {
    fleet_.Note(LogLevel::kWarning, Message(failure));
  }
  if (is_final) DropReplicas(deployment);
  standing.retry_at = fleet_.now() + kAllotmentRetryPause;
  if (!is_final) return;
  deployment.FailAll(Unavailable("cannot load {}: {}", deployment.name(), Message(failure)));
  if (deployment.is_on_demand()) {
    standing.is_awake = false;
    standing.retry_at = fleet_.now() + absl::Seconds(1);
  } else {
    standing.failure = failure;
  }
}

void Allotter::PutToSleep(Deployment& deployment, std::string_view reason) {
  fleet_.Note(LogLevel::kInfo,
              fmt::format("{} gives up its memory: {}", deployment.name(), reason));
  DropReplicas(deployment);
  deployment.standing.is_awake = false;
}

// A model stays in the list for one more call, so that its readers are woken.
void Allotter::FinishUnloads() {
  std::erase_if(deployments_, [](const auto& deployment) { return deployment->standing.is_gone; });
  for (const auto& deployment : deployments_) {
    const std::optional<absl::Time> deadline = deployment->standing.unloads_by;
    if (!deadline || (!deployment->idle() && fleet_.now() < *deadline)) continue;
    deployment->FailAll(Unavailable("{} was unloaded", deployment->name()));
    DropReplicas(*deployment);
    deployment->standing.is_gone = true;
    if (!deployment->standing.failure.ok()) continue;
    fleet_.Note(LogLevel::kInfo, fmt::format("{} is unloaded", deployment->name()));
  }
}

bool Allotter::HasHeir(WorkerId id) const {
  const v1::ShardLabel& label = roster_.at(id).hello.label();
  return leases_.IsKeptForItsModel(id) && std::ranges::any_of(deployments_, [&](const auto& heir) {
           return heir->name() == label.model_name() && heir->content_id() == label.content_id() &&
                  heir->options().plan.replicas.value_or(0) == label.replicas();
         });
}

Allotter::Employer Allotter::EmployerOf(const Lessee* lessee) const {
  const auto found = employers_.find(lessee);
  return found == employers_.end() ? Employer{} : found->second;
}

absl::Status Allotter::fatal() const {
  for (const auto& deployment : deployments_) {
    if (!deployment->options().is_optional) RETURN_IF_ERROR(deployment->standing.failure);
    for (const auto& [id, one] : deployment->replicas()) {
      const EpochMachine& epochs = one.replica.epochs();
      if (!is_sharing_ || epochs.has_served()) RETURN_IF_ERROR(epochs.fatal());
    }
  }
  return absl::OkStatus();
}

}  // namespace plimsoll
