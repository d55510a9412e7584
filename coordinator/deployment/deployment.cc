#include "coordinator/deployment/deployment.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "proto/liveness.h"

namespace plimsoll {
namespace {

constexpr int kMaxFirstAttempts = 3;
// A longer gap between ticks means that the coordinator itself was stopped or starved.
constexpr absl::Duration kLongestTick = absl::Seconds(1);

// A broken link fails the innocent workers at its other ends too.
bool IsOwnFault(const absl::Status& failure) {
  return !absl::IsAborted(failure) && !absl::IsCancelled(failure);
}

v1::CoordinatorMessage NewHeartbeat() {
  v1::CoordinatorMessage heartbeat;
  heartbeat.mutable_heartbeat();
  return heartbeat;
}

}  // namespace

Deployment::Deployment(const Model& model, const CoordinatorOptions& options, uint64_t incarnation)
    : model_(model), options_(options), chooser_(model.spec, roster_, options.plan, incarnation) {
  epoch_.set_incarnation(incarnation);
  Survey();
}

absl::StatusOr<WorkerId> Deployment::Join(const v1::Hello& hello, WorkerConnection* link,
                                          absl::Time now) {
  now_ = now;
  ASSIGN_OR_RETURN(const WorkerId id, roster_.Add(hello, link, now));
  const Member& member = roster_.at(id);
  Note(LogLevel::kInfo,
       fmt::format("{} joined from {}: {}", member.Name(), hello.address(), hello.device().name()));
  lost_devices_.erase(member.Place());
  backoff_.Admit(id, now);
  if (member.is_set_aside()) {
    Note(LogLevel::kWarning,
         fmt::format("{} is set aside: {}", member.Name(), member.status.error()));
  }
  // The first heartbeat tells the worker that it is accepted.
  Send(id, NewHeartbeat());
  if (phase_ == Phase::kWaiting || phase_ == Phase::kSurveying) Survey();
  return id;
}

void Deployment::Leave(WorkerId id, std::string_view reason, absl::Time now) {
  if (!roster_.contains(id)) return;
  now_ = now;
  const std::string loss = fmt::format("lost {}: {}", roster_.at(id).Name(), reason);
  const bool was_seated = SeatOf(id).has_value();
  // Its peers' complaints may have ended the epoch already.
  if (was_seated || (is_recovering_ && assignment_ && assignment_->SeatOf(id))) {
    is_recovering_ = true;
    lost_devices_.insert(roster_.at(id).Place());
    if (has_served()) backoff_.NoteLoss(id, now);
  }
  // NCCL hangs on a broken link, and the workers at its ends can only exit.
  if (was_seated && now - roster_.at(id).last_heard <= kLongestWorkerSilence) {
    BlameForLink(id, "workers keep ending while they connect to it");
  }
  Dismiss(id);
  if (was_seated && phase_ != Phase::kServing) {
    // It counts as a failed attempt, or a worker that dies of its shard would be retried for ever.
    return Abandon(absl::AbortedError(fmt::format("while {}, {}", detail_, loss)), now);
  }
  Note(LogLevel::kWarning, loss);
  if (was_seated || phase_ < Phase::kLoading) Survey();
}

const v1::StepDone* Deployment::Receive(WorkerId id, const v1::WorkerMessage& message,
                                        absl::Time now) {
  if (!roster_.contains(id)) return nullptr;
  now_ = now;
  Member& member = roster_.at(id);
  member.last_heard = now;
  if (message.has_heartbeat()) OnHeartbeat(id, message.heartbeat());
  if (message.epoch().incarnation() != epoch_.incarnation() ||
      message.epoch().number() != epoch_.number()) {
    return nullptr;
  }
  if (message.has_step_done()) {
    if (phase_ != Phase::kServing || id != assignment_->sampler()) return nullptr;
    stalls_.NoteProgress(now);
    return &message.step_done();
  }
  if (message.has_failed()) {
    OnFailed(id, message.failed());
  } else if (message.has_rendezvous() && phase_ >= Phase::kConnecting) {
    v1::CoordinatorMessage relayed;
    *relayed.mutable_rendezvous() = message.rendezvous();
    Broadcast(std::move(relayed));
  } else if (message.has_probed()) {
    member.probed = message.probed();
  } else if (message.has_progress() && phase_ == Phase::kLoading) {
    member.status.set_state(message.progress().downloading() ? v1::WORKER_STATE_DOWNLOADING
                                                             : v1::WORKER_STATE_LOADING);
    member.status.set_progress_bytes(message.progress().done_bytes());
    member.status.set_progress_total_bytes(message.progress().total_bytes());
  } else {
    OnPhaseReply(id, message);
  }
  return nullptr;
}

void Deployment::Tick(absl::Time now, const Demand& demand) {
  now_ = now;
  CheckHeartbeats();
  if (phase_ == Phase::kServing) CheckSteps(demand);
  // An attempt can outlast a pause, so two bad workers would otherwise spoil attempts in turn.
  const bool holds_pauses = last_failure_had_culprit_ && !is_short_of_workers_;
  if (!holds_pauses && backoff_.Release(now, is_short_of_workers_) && phase_ == Phase::kWaiting) {
    retry_at_ = now;
  }
  if (phase_ >= Phase::kConnecting) ConsiderNewcomers(demand);
  const bool wants_another_plan = WantsAnotherPlan(demand);
  is_winding_down_ = wants_another_plan && phase_ == Phase::kServing && demand.has_steps_in_flight;
  if (now >= retry_at_ || (wants_another_plan && !is_winding_down_)) Survey();
}

void Deployment::Broadcast(v1::CoordinatorMessage message) {
  *message.mutable_epoch() = epoch_;
  const auto shared = std::make_shared<const v1::CoordinatorMessage>(std::move(message));
  for (const Assignment::Seat& seat : assignment_->seats)
    roster_.at(seat.worker).link->Send(shared);
}

void Deployment::StartProbe(const v1::Probe& probe) {
  for (const Assignment::Seat& seat : assignment_->seats) roster_.at(seat.worker).probed.reset();
  v1::CoordinatorMessage message;
  *message.mutable_probe() = probe;
  Broadcast(std::move(message));
}

void Deployment::Abandon(const absl::Status& failure, absl::Time now) {
  now_ = now;
  SuspectRdma();
  const bool awaits_spill = options_.spill_may_follow && phase_ == Phase::kSurveying &&
                            absl::IsResourceExhausted(failure);
  if (!has_served() && options_.roster_is_complete && !awaits_spill &&
      (IsOwnFault(failure) || failures_in_a_row_ + 1 >= kMaxFirstAttempts)) {
    fatal_.Update(failure);
  } else {
    Note(LogLevel::kWarning, Message(failure));
  }
  is_recovering_ = true;
  last_failure_had_culprit_ = last_culprit_epoch_ == epoch();
  EndEpoch(Phase::kWaiting, Message(failure));
  // The pause also lets the news of a dead worker overtake its peers' complaints.
  retry_at_ = now + absl::Milliseconds(100) * (1 << std::min(failures_in_a_row_++, 6));
}

std::optional<Assignment::Seat> Deployment::SeatOf(WorkerId id) const {
  return phase_ >= Phase::kConnecting ? assignment_->SeatOf(id) : std::nullopt;
}

void Deployment::OnHeartbeat(WorkerId id, const v1::Heartbeat& vitals) {
  const v1::Heartbeat before = std::exchange(roster_.at(id).vitals, vitals);
  if (vitals.progress() != before.progress()) {
    roster_.at(id).last_progress = now_;
    if (SeatOf(id)) stalls_.NoteProgress(now_);
  }
  if (vitals.leaving() && !before.leaving() && phase_ == Phase::kServing && SeatOf(id)) {
    Note(LogLevel::kInfo, fmt::format("{} asks to leave", roster_.at(id).Name()));
    ConsiderLeavers();
  }
}

void Deployment::OnFailed(WorkerId id, const v1::Failed& failed) {
  const auto code = static_cast<absl::StatusCode>(failed.code());
  const absl::Status failure(code == absl::StatusCode::kOk ? absl::StatusCode::kUnknown : code,
                             failed.message());
  const bool is_needed = SeatOf(id) || (phase_ != Phase::kWaiting && awaited_.contains(id));
  if (IsOwnFault(failure) && !roster_.at(id).is_set_aside()) {
    SetAside(id, failed.message());
  } else if (is_needed) {
    BlameForLink(id, failed.message());
  }
  if (is_needed) Abandon(WithContext(failure, roster_.at(id).Name()), now_);
}

void Deployment::SetAside(WorkerId id, std::string_view reason) {
  backoff_.SetAside(id, reason, now_);
  last_culprit_epoch_ = epoch();
  std::erase(surveyed_, id);
  if (!has_served() && options_.roster_is_complete) return;  // The failure is fatal.
  const Member& member = roster_.at(id);
  Note(LogLevel::kWarning,
       fmt::format("{} is set aside for about {}: {}", member.Name(),
                   absl::FormatDuration(member.set_aside_until - now_), reason));
}

void Deployment::BlameForLink(WorkerId reporter, std::string_view reason) {
  if (phase_ != Phase::kConnecting || (!has_served() && options_.roster_is_complete)) return;
  std::vector<WorkerId> unconnected;
  for (const Assignment::Seat& seat : assignment_->seats) {
    if (awaited_.contains(seat.worker)) unconnected.push_back(seat.worker);
  }
  backoff_.NoteLinkFailure(unconnected);
  if (const auto culprit = backoff_.BlameForLink(unconnected, reporter)) SetAside(*culprit, reason);
}

void Deployment::CheckHeartbeats() {
  // While the coordinator was not listening, silence proves nothing.
  const absl::Duration asleep = now_ - std::exchange(last_tick_, now_) - kLongestTick;
  const bool was_asleep = asleep > absl::ZeroDuration();
  if (was_asleep) stalls_.NoteProgress(now_);
  const bool heartbeat_is_due = now_ - last_heartbeat_ >= kHeartbeatPeriod;
  if (heartbeat_is_due) last_heartbeat_ = now_;
  for (const WorkerId id : roster_.All()) {
    Member& member = roster_.at(id);
    if (was_asleep) {
      member.last_heard = std::min(member.last_heard + asleep, now_);
      member.last_progress = now_;
    }
    if (heartbeat_is_due) Send(id, NewHeartbeat());
    const absl::Duration limit = member.status.state() == v1::WORKER_STATE_DOWNLOADING
                                     ? kLongestSilence
                                     : kLongestWorkerSilence;
    if (now_ - member.last_heard > limit) {
      // Until the survey ends, the assignment is still the one that may have stalled.
      if (phase_ < Phase::kConnecting && assignment_ && assignment_->SeatOf(id)) {
        stalls_.NoteCauseFound();
      }
      Leave(id, fmt::format("silent for {}", absl::FormatDuration(limit)), now_);
    } else if (phase_ == Phase::kSurveying && awaited_.contains(id) &&
               now_ - member.last_progress > kLongestSilence) {
      Leave(id, "it hangs, and its own watchdog has not ended it", now_);
    }
  }
  DismissLeavers();
}

// A worker that hangs is found by its own watchdog when the epoch ends, and a broken link by the
// next epoch's attempt to connect.
void Deployment::CheckSteps(const Demand& demand) {
  if (!demand.has_steps_in_flight) stalls_.NoteProgress(now_);
  if (!stalls_.Check(now_)) return;
  std::vector<WorkerId> seated;
  for (const Assignment::Seat& seat : assignment_->seats) seated.push_back(seat.worker);
  backoff_.NoteLinkFailure(seated);
  Abandon(absl::AbortedError(fmt::format("no worker has made progress with the step for {}: one "
                                         "hangs, or two have lost their link",
                                         absl::FormatDuration(stalls_.limit()))),
          now_);
}

void Deployment::ConsiderNewcomers(const Demand& demand) {
  std::vector<WorkerId> usable = roster_.Usable();
  // One that may fail again must not interrupt a load, or requests that do not need it.
  if (phase_ != Phase::kServing || (demand.context > 0 && !demand.has_outgrown)) {
    std::erase_if(usable, [this](WorkerId id) {
      return !considered_.contains(id) && !SeatOf(id) && backoff_.IsDoubtful(id);
    });
  }
  const size_t known = considered_.size();
  considered_.insert(usable.begin(), usable.end());
  if (considered_.size() == known) return;
  if (context_without_leavers_) return ConsiderLeavers();
  const absl::StatusOr<Assignment> candidate = chooser_.Best(usable);
  if (candidate.ok() && chooser_.Improves(*candidate, *assignment_)) {
    better_context_ = candidate->plan.limits.context;
  } else {
    LogInfo("the spare devices would not improve the plan, so they stand by");
  }
}

void Deployment::ConsiderLeavers() {
  const absl::StatusOr<Assignment> rest = chooser_.Best(roster_.Usable());
  context_without_leavers_ = rest.ok() && rest->plan.fits ? rest->plan.limits.context : 0;
}

bool Deployment::WantsAnotherPlan(const Demand& demand) const {
  if (phase_ < Phase::kConnecting) return false;
  const int context = assignment_->plan.limits.context;
  // Otherwise the leavers stay until the requests that need them are done.
  if (context_without_leavers_) {
    return *context_without_leavers_ >= std::min(demand.context, context);
  }
  if (!better_context_) return false;
  const bool restores_context = context < std::min(*better_context_, longest_context());
  return phase_ != Phase::kServing || restores_context ||
         (demand.context == 0 && !demand.is_draining);
}

void Deployment::Dismiss(WorkerId id) {
  roster_.at(id).link->Close();
  roster_.Remove(id);
  std::erase(surveyed_, id);
  // What was promised of a plan with this worker no longer holds.
  if (better_context_ || context_without_leavers_) considered_.clear();
  better_context_.reset();
}

// Those that ask to leave, and that no request is running on.
void Deployment::DismissLeavers() {
  bool needs_survey = false;
  for (const WorkerId id : roster_.All()) {
    if (!roster_.at(id).vitals.leaving() || (phase_ == Phase::kServing && SeatOf(id))) continue;
    needs_survey |= SeatOf(id) || phase_ < Phase::kLoading;
    Note(LogLevel::kInfo, fmt::format("{} has left", roster_.at(id).Name()));
    Dismiss(id);
  }
  if (needs_survey) Survey();
}

void Deployment::Note(LogLevel level, std::string_view text) {
  journal_.Add(now_, epoch(), level, text);
}

void Deployment::Send(WorkerId id, v1::CoordinatorMessage message) {
  *message.mutable_epoch() = epoch_;
  roster_.at(id).link->Send(std::make_shared<const v1::CoordinatorMessage>(std::move(message)));
}

}  // namespace plimsoll
