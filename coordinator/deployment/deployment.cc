#include "coordinator/deployment/deployment.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "proto/liveness.h"

namespace plimsoll {
namespace {

constexpr int kMaxFirstAttempts = 3;
constexpr size_t kMostLostProcesses = 256;

absl::Status FailureOf(const v1::Failed& failed) {
  const auto code = static_cast<absl::StatusCode>(failed.code());
  return {code == absl::StatusCode::kOk ? absl::StatusCode::kUnknown : code, failed.message()};
}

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
  if (hello.crashed_pid() != 0) NoteCrashBefore(hello);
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
  if (const Member& member = roster_.at(id); member.served_epoch) {
    if (lost_processes_.size() == kMostLostProcesses) lost_processes_.pop_front();
    lost_processes_.push_back({member.hello.host(), member.hello.supervisor_pid(),
                               member.hello.pid(), *member.served_epoch});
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
  if (message.epoch().incarnation() != epoch_.incarnation()) return nullptr;
  // Its peers' complaints may have ended that epoch already.
  if (message.has_failed() && message.epoch().number() == member.served_epoch &&
      IsOwnFault(FailureOf(message.failed()))) {
    incidents_.push_back({*member.served_epoch, Incident::kCrash});
  }
  if (message.epoch().number() != epoch_.number()) return nullptr;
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
  } else if (message.has_progress() && (phase_ == Phase::kLoading || member.is_prefetching)) {
    OnProgress(member, message.progress());
  } else if (message.has_prefetched()) {
    OnPrefetched(id, message.prefetched());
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

bool Deployment::IsLoadAdvancing(absl::Time now) const {
  return (phase_ == Phase::kLoading || !prefetching_.empty()) &&
         now - last_load_progress_ <= kLongestSilence;
}

// A closed stream does not say why. Only the process's parent knows, and tells its next child.
void Deployment::NoteCrashBefore(const v1::Hello& hello) {
  const auto is_predecessor = [&](const std::string& host, int supervisor_pid, int pid) {
    return host == hello.host() && supervisor_pid == hello.supervisor_pid() &&
           pid == hello.crashed_pid();
  };
  for (const WorkerId id : roster_.All()) {
    const v1::Hello& other = roster_.at(id).hello;
    if (is_predecessor(other.host(), other.supervisor_pid(), other.pid())) {
      Leave(id, "its process crashed", now_);
    }
  }
  const auto lost = std::ranges::find_if(lost_processes_, [&](const LostProcess& process) {
    return is_predecessor(process.host, process.supervisor_pid, process.pid);
  });
  if (lost == lost_processes_.end()) return;
  incidents_.push_back({lost->epoch, Incident::kCrash});
  lost_processes_.erase(lost);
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

void Deployment::OnProgress(Member& member, const v1::Progress& progress) {
  if (progress.done_bytes() != member.status.progress_bytes()) last_load_progress_ = now_;
  member.status.set_state(progress.downloading() ? v1::WORKER_STATE_DOWNLOADING
                                                 : v1::WORKER_STATE_LOADING);
  member.status.set_progress_bytes(progress.done_bytes());
  member.status.set_progress_total_bytes(progress.total_bytes());
}

void Deployment::OnFailed(WorkerId id, const v1::Failed& failed) {
  const absl::Status failure = FailureOf(failed);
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
  roster_.at(id).is_prefetching = false;
  roster_.at(id).prefetch_key.clear();
  if (better_context_) ForgetBetterPlan();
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
  incidents_.push_back({epoch(), Incident::kStall});
  Abandon(absl::AbortedError(fmt::format("no worker has made progress with the step for {}: one "
                                         "hangs, or two have lost their link",
                                         absl::FormatDuration(stalls_.limit()))),
          now_);
}

void Deployment::Note(LogLevel level, std::string_view text) {
  journal_.Add(now_, epoch(), level, text);
}

void Deployment::Send(WorkerId id, v1::CoordinatorMessage message) {
  *message.mutable_epoch() = epoch_;
  roster_.at(id).link->Send(std::make_shared<const v1::CoordinatorMessage>(std::move(message)));
}

}  // namespace plimsoll
