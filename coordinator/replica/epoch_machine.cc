#include "coordinator/replica/epoch_machine.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "proto/delivery.h"
#include "proto/liveness.h"

namespace plimsoll {
namespace {

constexpr int kMaxFirstAttempts = 3;
// In one recovery. A worker that is back at once saves the others a load, but one that keeps coming
// and going would let no plan end. PlanReview takes in those that come later.
constexpr int kMaxReplansForNewcomers = 2;
// For the largest cluster, a query takes a few minutes at worst.
constexpr absl::Duration kLongestPlanning = absl::Minutes(10);

absl::Status FailureOf(const v1::Failed& failed) {
  const auto code = static_cast<absl::StatusCode>(failed.code());
  return {code == absl::StatusCode::kOk ? absl::StatusCode::kUnknown : code, failed.message()};
}

// A broken link fails the innocent workers at its other ends too.
bool IsOwnFault(const absl::Status& failure) {
  return !absl::IsAborted(failure) && !absl::IsCancelled(failure);
}

}  // namespace

EpochMachine::EpochMachine(Fleet& fleet, const Lessee& lessee, const Model& model,
                           const CoordinatorOptions& options)
    : fleet_(fleet),
      roster_(fleet.roster()),
      lessee_(lessee),
      model_(model),
      options_(options),
      chooser_(model.spec, options.plan, ContentIdOf(model), options.search) {
  Survey();
}

void EpochMachine::OnLeased(WorkerId id) {
  const Member& member = roster_.at(id);
  setbacks_.lost_devices.erase(member.Place());
  absences_.NoteArrival(DeviceKey(member.hello));
  review_.NoteJoin(id);
  if (phase_ == Phase::kWaiting) return Survey();
  if (has_plan() || member.is_set_aside()) return;
  // Before the first plan nobody is waiting, and workers come in a crowd.
  const bool costs_nothing = !has_served() && phase_ == Phase::kSurveying;
  if (costs_nothing || ++setbacks_.replans_for_newcomers <= kMaxReplansForNewcomers) Survey();
}

const v1::StepDone* EpochMachine::OnMessage(WorkerId id, const v1::WorkerMessage& message) {
  Member& member = roster_.at(id);
  // Its peers' complaints may have ended that epoch already.
  if (message.has_failed() && message.epoch().number() == member.served_epoch &&
      IsOwnFault(FailureOf(message.failed()))) {
    OnCrash(*member.served_epoch, DeviceKey(member.hello));
  }
  if (message.epoch().number() != epoch()) return nullptr;
  if (message.has_step_done()) {
    if (!is_serving() || id != assignment_->sampler()) return nullptr;
    stalls_.NoteProgress(fleet_.now());
    return &message.step_done();
  }
  if (message.has_failed()) {
    OnFailed(id, message.failed());
  } else if (message.has_rendezvous() && has_plan()) {
    v1::CoordinatorMessage relayed;
    *relayed.mutable_rendezvous() = message.rendezvous();
    Broadcast(std::move(relayed));
  } else if (message.has_probed()) {
    epoch_.probed[id] = message.probed();
  } else if (message.has_progress() && (phase_ == Phase::kLoading || review_.IsFetching(id))) {
    OnProgress(member, message.progress());
  } else if (message.has_prefetched()) {
    if (!review_.OnPrefetched(id, message.prefetched())) SetAside(id, message.prefetched().error());
  } else {
    OnPhaseReply(id, message);
  }
  return nullptr;
}

void EpochMachine::OnLost(WorkerId id, std::string_view reason) {
  const Member& member = roster_.at(id);
  const std::string loss = fmt::format("lost {}: {}", member.Name(), reason);
  const bool is_silent = fleet_.now() - member.last_heard > kLongestWorkerSilence;
  const bool was_seated = SeatOf(id).has_value();
  const bool needs_survey = DependsOn(id);
  // Until the next plan is made, the assignment is still that of the epoch which has ended.
  const bool was_in_last_plan = !has_plan() && assignment_ && assignment_->SeatOf(id);
  if (is_silent && was_in_last_plan) stalls_.NoteCauseFound();
  // Its peers' complaints may have ended the epoch already.
  if (was_seated || (was_in_last_plan && setbacks_.last_ending != Ending::kByChoice)) {
    if (setbacks_.last_ending == Ending::kByChoice) setbacks_.last_ending = Ending::kBlameless;
    setbacks_.lost_devices.insert(member.Place());
    if (has_served()) fleet_.backoff().NoteLoss(id, fleet_.now());
  }
  // NCCL hangs on a broken link, and the workers at its ends can only exit.
  if (was_seated && !is_silent) BlameForLink(id, "workers keep ending while they connect to it");
  Dismiss(id);
  if (was_seated && !is_serving()) {
    // It counts as a failed attempt, or a worker that dies of its shard would be retried for ever.
    return Abandon(absl::AbortedError(fmt::format("while {}, {}", detail_, loss)));
  }
  Note(LogLevel::kWarning, loss);
  if (needs_survey) Survey();
}

void EpochMachine::OnCrash(int64_t epoch, const std::string& device) {
  incidents_.push_back({epoch, Incident::kCrash, device, absences_.TakeContextWithout(device)});
}

void EpochMachine::OnPlanned(PlanAnswer answer, const Demand& demand) {
  waited_for_planner_ = absl::ZeroDuration();
  if (answer.number != epoch_.awaited_plan) return;
  epoch_.awaited_plan = 0;
  if (phase_ == Phase::kPlanning) return OnFirstPlan(std::move(answer.assignment));
  if (phase_ == Phase::kReplanning) return OnSecondPlan(std::move(answer.assignment));
  review_.OnPlanned(answer.assignment, {*assignment_, is_serving()}, epoch_.id);
  FollowReview(demand);
}

void EpochMachine::Tick(absl::Duration elapsed, const Demand& demand) {
  CheckPlanner(elapsed);
  if (phase_ == Phase::kSurveying) CheckSurvey();
  DismissLeavers();
  if (is_serving()) CheckSteps(demand);
  NoteAbsences();
  // An attempt can outlast a pause, so two bad workers would otherwise spoil attempts in turn.
  const bool is_short = setbacks_.is_short_of_workers;
  const bool holds_pauses = setbacks_.last_ending == Ending::kCulprit && !is_short;
  const bool has_released =
      !holds_pauses && fleet_.backoff().Release(fleet_.LeasedTo(lessee_), fleet_.now(), is_short);
  if (phase_ == Phase::kWaiting) {
    if (has_released || fleet_.now() >= epoch_.retry_at) Survey();
  } else if (has_plan() && phase_ != Phase::kReplanning) {
    if (const auto workers = review_.Tick({*assignment_, is_serving()}, demand)) {
      AskForPlan(PlanQuery::Goal::kBest, *workers);
    }
    FollowReview(demand);
  }
}

std::vector<WorkerId> EpochMachine::Spares() const {
  if (phase_ < Phase::kLoading) return {};
  std::vector<WorkerId> spares = fleet_.LeasedTo(lessee_);
  std::erase_if(spares, [this](WorkerId id) {
    return SeatOf(id) || assignment_->lenders.contains(id) ||
           !(roster_.at(id).is_set_aside() || review_.HasNoUseFor(id));
  });
  return spares;
}

void EpochMachine::GiveUp(WorkerId id) {
  review_.Forget(id);
  std::erase(epoch_.surveyed, id);
  epoch_.awaited.erase(id);
}

void EpochMachine::Broadcast(v1::CoordinatorMessage message) {
  *message.mutable_epoch() = epoch_.id;
  const auto shared = std::make_shared<const v1::CoordinatorMessage>(std::move(message));
  for (const Assignment::Seat& seat : assignment_->seats) {
    roster_.at(seat.worker).link->Send(shared);
  }
}

void EpochMachine::SendToSampler(v1::CoordinatorMessage message) {
  *message.mutable_epoch() = epoch_.id;
  roster_.at(assignment_->sampler())
      .link->Send(std::make_shared<const v1::CoordinatorMessage>(std::move(message)));
}

void EpochMachine::StartProbe(const v1::Probe& probe) {
  epoch_.probed.clear();
  v1::CoordinatorMessage message;
  *message.mutable_probe() = probe;
  Broadcast(std::move(message));
}

void EpochMachine::Abandon(const absl::Status& failure) {
  SuspectRdma();
  const int earlier = setbacks_.failures++;
  // The pause also lets the news of a dead worker overtake its peers' complaints.
  FailEpoch(failure, is_last_resort() && (IsOwnFault(failure) || earlier + 1 >= kMaxFirstAttempts),
            absl::Milliseconds(100) * (1 << std::min(earlier, 6)));
}

std::optional<Assignment::Seat> EpochMachine::SeatOf(WorkerId id) const {
  return has_plan() ? assignment_->SeatOf(id) : std::nullopt;
}

bool EpochMachine::IsLoadAdvancing() const {
  return (phase_ == Phase::kLoading || review_.awaits_shards()) &&
         fleet_.now() - last_load_progress_ <= kLongestSilence;
}

void EpochMachine::Note(LogLevel level, std::string_view text) {
  fleet_.Note(level, name_.empty() ? std::string(text) : fmt::format("{}: {}", name_, text));
}

void EpochMachine::OnProgress(Member& member, const v1::Progress& progress) {
  if (progress.done_bytes() != member.status.progress_bytes()) last_load_progress_ = fleet_.now();
  member.status.set_state(progress.downloading() ? v1::WORKER_STATE_DOWNLOADING
                                                 : v1::WORKER_STATE_LOADING);
  member.status.set_progress_bytes(progress.done_bytes());
  member.status.set_progress_total_bytes(progress.total_bytes());
}

void EpochMachine::OnFailed(WorkerId id, const v1::Failed& failed) {
  const absl::Status failure = FailureOf(failed);
  const bool is_needed =
      SeatOf(id) || epoch_.awaited.contains(id) || (!has_plan() && was_surveyed(id));
  if (IsOwnFault(failure) && !roster_.at(id).is_set_aside()) {
    SetAside(id, failed.message());
  } else if (is_needed) {
    BlameForLink(id, failed.message());
  }
  if (is_needed) Abandon(WithContext(failure, roster_.at(id).Name()));
}

void EpochMachine::SetAside(WorkerId id, std::string_view reason) {
  fleet_.backoff().SetAside(id, reason, fleet_.now());
  epoch_.if_it_fails = Ending::kCulprit;
  std::erase(epoch_.surveyed, id);
  review_.Forget(id);
  if (is_last_resort()) return;  // The failure is fatal.
  const Member& member = roster_.at(id);
  Note(LogLevel::kWarning,
       fmt::format("{} is set aside for about {}: {}", member.Name(),
                   absl::FormatDuration(member.set_aside_until - fleet_.now()), reason));
}

void EpochMachine::BlameForLink(WorkerId reporter, std::string_view reason) {
  if (phase_ != Phase::kConnecting || is_last_resort()) return;
  std::vector<WorkerId> unconnected = assignment_->Workers();
  std::erase_if(unconnected, [this](WorkerId id) { return !epoch_.awaited.contains(id); });
  WorkerBackoff& backoff = fleet_.backoff();
  backoff.NoteLinkFailure(unconnected);
  if (const auto culprit = backoff.BlameForLink(unconnected, reporter)) SetAside(*culprit, reason);
}

void EpochMachine::FailEpoch(const absl::Status& failure, bool is_fatal, absl::Duration pause) {
  if (is_fatal) {
    fatal_.Update(failure);
  } else {
    Note(LogLevel::kWarning, Message(failure));
  }
  setbacks_.last_ending = epoch_.if_it_fails;
  StartEpoch(Phase::kWaiting, Message(failure));
  epoch_.retry_at = fleet_.now() + pause;
}

// Whether the phase in hand must start again without that worker.
bool EpochMachine::DependsOn(WorkerId id) const {
  if (phase_ == Phase::kWaiting || SeatOf(id)) return true;
  if (phase_ >= Phase::kLoading) return false;
  // A plan leaves a leaver its part of a shared device.
  return was_surveyed(id) || epoch_.awaited.contains(id) ||
         (roster_.at(id).vitals.leaving() && roster_.SharesDevice(id));
}

// A search cannot be interrupted, and no later one starts before it ends. So no loss could ever be
// recovered from, and only a restart helps.
void EpochMachine::CheckPlanner(absl::Duration elapsed) {
  if (epoch_.awaited_plan != 0) waited_for_planner_ += elapsed;
  if (waited_for_planner_ <= kLongestPlanning) return;
  fatal_.Update(DeadlineExceeded(
      "the planner has not answered for {}; start the coordinator again, with --stages to spare it "
      "the search, and please report this",
      absl::FormatDuration(kLongestPlanning)));
}

void EpochMachine::NoteAbsences() {
  const bool fits_nothing = phase_ == Phase::kWaiting && setbacks_.is_short_of_workers;
  const int context = is_serving() ? assignment_->plan.limits.context : 0;
  if (!(is_serving() || fits_nothing) || context == longest_context()) return;
  std::set<std::string> left_out;
  for (const WorkerId id : fleet_.LeasedTo(lessee_)) {
    const Member& member = roster_.at(id);
    if (is_serving() ? !was_surveyed(id) : member.is_set_aside()) {
      left_out.insert(DeviceKey(member.hello));
    }
  }
  absences_.NoteContext(left_out, context, fleet_.now());
}

// The loss starts another survey, in which the rest have their time afresh.
void EpochMachine::CheckSurvey() {
  const auto hung = std::ranges::find_if(epoch_.awaited, [this](WorkerId id) {
    return fleet_.now() - roster_.at(id).last_progress > kLongestSilence;
  });
  if (hung == epoch_.awaited.end()) return;
  fleet_.Lose(*hung, "it hangs, and its own watchdog has not ended it");
}

// A worker that hangs is found by its own watchdog when the epoch ends, and a broken link by the
// next epoch's attempt to connect.
void EpochMachine::CheckSteps(const Demand& demand) {
  if (!demand.has_steps_in_flight) stalls_.NoteProgress(fleet_.now());
  for (const Assignment::Seat& seat : assignment_->seats) {
    stalls_.NoteProgress(roster_.at(seat.worker).last_progress);
  }
  if (!stalls_.Check(fleet_.now())) return;
  fleet_.backoff().NoteLinkFailure(assignment_->Workers());
  incidents_.push_back({epoch(), Incident::kStall});
  Abandon(
      absl::AbortedError(fmt::format("no worker has made progress with the step for {}: one "
                                     "hangs, or two have lost their link",
                                     absl::FormatDuration(stalls_.limit()))));
}

void EpochMachine::FollowReview(const Demand& demand) {
  if (!review_.WantsAnotherPlan({*assignment_, is_serving()}, demand)) {
    if (is_serving()) phase_ = Phase::kServing;
  } else if (is_serving() && demand.has_steps_in_flight) {
    phase_ = Phase::kWindingDown;
  } else {
    Survey();
  }
}

void EpochMachine::Dismiss(WorkerId id) {
  // Its part of a shared device goes to its neighbours, which may restore the context.
  if (has_plan() && assignment_->plan.limits.context < longest_context() &&
      roster_.SharesDevice(id)) {
    review_.Reconsider();
  }
  GiveUp(id);
  absences_.NoteDeparture(DeviceKey(roster_.at(id).hello), fleet_.now());
  fleet_.Dismiss(id);
}

// Those that ask to leave, and that no request is running on.
void EpochMachine::DismissLeavers() {
  bool needs_survey = false;
  for (const WorkerId id : fleet_.LeasedTo(lessee_)) {
    if (!roster_.at(id).vitals.leaving() || (is_serving() && SeatOf(id))) continue;
    needs_survey |= DependsOn(id);
    Note(LogLevel::kInfo, fmt::format("{} has left", roster_.at(id).Name()));
    Dismiss(id);
  }
  if (needs_survey) Survey();
}

}  // namespace plimsoll
