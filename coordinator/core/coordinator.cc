#include "coordinator/core/coordinator.h"

#include <algorithm>
#include <utility>

#include "absl/random/random.h"
#include "base/status.h"
#include "coordinator/deployment/status_report.h"
#include "coordinator/request/request.h"

namespace plimsoll {
namespace {

using Phase = Deployment::Phase;

absl::Status ShuttingDown() { return Unavailable("the coordinator is shutting down"); }

absl::Status ContextHasShrunk(int context) {
  return Unavailable(
      "the workers that remain hold a context of {} tokens, too few for this request; "
      "try again when the lost worker is back",
      context);
}

}  // namespace

Coordinator::Coordinator(const Model& model, const CoordinatorOptions& options, Clock clock)
    : model_(model),
      options_(options),
      clock_(std::move(clock)),
      deployment_(model, options, absl::Uniform<uint64_t>(absl::BitGen())),
      dispatcher_(model.spec.vocab) {}

absl::StatusOr<WorkerId> Coordinator::Join(const v1::Hello& hello, WorkerConnection* link) {
  Lock lock(mutex_);
  if (shut_down_) return ShuttingDown();
  absl::StatusOr<WorkerId> id = deployment_.Join(hello, link, clock_());
  DispatchAndNotify(std::move(lock));
  return id;
}

void Coordinator::Receive(WorkerId id, const v1::WorkerMessage& message) {
  Lock lock(mutex_);
  if (shut_down_) return;
  if (const v1::StepDone* done = deployment_.Receive(id, message, clock_())) {
    const absl::Status finished = dispatcher_.FinishStep(*done);
    if (!finished.ok()) deployment_.Abandon(finished, clock_());
  }
  DispatchAndNotify(std::move(lock));
}

void Coordinator::Leave(WorkerId id) {
  Lock lock(mutex_);
  if (shut_down_) return;
  deployment_.Leave(id, "its connection closed", clock_());
  DispatchAndNotify(std::move(lock));
}

void Coordinator::Tick() {
  Lock lock(mutex_);
  ++ticks_;
  if (shut_down_) return;
  PassTimeLocked();
  Demand demand = dispatcher_.demand();
  demand.is_draining = draining_;
  demand.has_outgrown |= std::exchange(has_refused_for_context_, false);
  deployment_.Tick(clock_(), demand);
  if (!draining_) {
    const absl::Status admitted = TakesRequestsLocked();
    if (!admitted.ok()) dispatcher_.FailAll(admitted);
  }
  DispatchAndNotify(std::move(lock));
}

int64_t Coordinator::ticks() const {
  const Lock lock(mutex_);
  return ticks_;
}

void Coordinator::SetMeasuredLinks(std::vector<MeasuredLink> links) {
  const Lock lock(mutex_);
  deployment_.SetMeasuredLinks(std::move(links));
}

absl::StatusOr<std::shared_ptr<Mailbox>> Coordinator::Submit(Job job) {
  Lock lock(mutex_);
  RETURN_IF_ERROR(TakesRequestsLocked());
  const int64_t length = std::ssize(job.prompt) + std::min(job.max_tokens, 1);
  if (length > context_) {
    if (length > deployment_.longest_context()) {
      return ContextOverflow(job.prompt_field, std::ssize(job.prompt), context_);
    }
    has_refused_for_context_ = true;
    return ContextHasShrunk(context_);
  }
  // The last quarter of the queue is kept for requests of one sequence.
  if (dispatcher_.queued() >= options_.max_queue - (job.is_wide ? options_.max_queue / 4 : 0)) {
    return ResourceExhausted(
        "the queue is full, with {} sequences waiting; try again soon, or raise --max-queue",
        dispatcher_.queued());
  }
  std::shared_ptr<Mailbox> mailbox = dispatcher_.Submit(std::move(job));
  DispatchAndNotify(std::move(lock));
  return mailbox;
}

absl::StatusOr<std::vector<SampledToken>> Coordinator::Collect(Mailbox& mailbox,
                                                               absl::Duration wait) {
  Lock lock(mutex_);
  if (wait > absl::ZeroDuration()) {
    mailbox.changed.wait_for(lock, absl::ToChronoNanoseconds(std::min(wait, absl::Hours(1))),
                             [&] { return !mailbox.sampled.empty() || !mailbox.error.ok(); });
  }
  if (mailbox.sampled.empty() && !mailbox.error.ok()) return mailbox.error;
  const bool resumes = mailbox.paused;
  std::vector<SampledToken> sampled = dispatcher_.Collect(mailbox);
  if (resumes) DispatchAndNotify(std::move(lock));
  return sampled;
}

void Coordinator::Stop(const Mailbox& mailbox, int choice) {
  Lock lock(mutex_);
  dispatcher_.Stop(mailbox, choice);
  DispatchAndNotify(std::move(lock));
}

void Coordinator::Cancel(const Mailbox& mailbox) {
  Lock lock(mutex_);
  dispatcher_.Cancel(mailbox);
  DispatchAndNotify(std::move(lock));
}

absl::StatusOr<std::vector<v1::Probed>> Coordinator::Probe(const v1::Probe& probe) {
  Lock lock(mutex_);
  const int64_t epoch = deployment_.epoch();
  const auto is_serving = [&] {
    return deployment_.phase() == Phase::kServing && deployment_.epoch() == epoch;
  };
  if (is_serving()) deployment_.StartProbe(probe);
  std::vector<v1::Probed> answers;
  // A worker that does not answer is ended by its watchdog, which ends the epoch.
  while (is_serving()) {
    const std::vector<Assignment::Seat>& seats = deployment_.assignment()->seats;
    if (answers.size() == seats.size()) return answers;
    if (const auto& answer = deployment_.roster().at(seats[answers.size()].worker).probed) {
      answers.push_back(*answer);
    } else {
      phase_changed_.wait_for(lock, std::chrono::milliseconds(10));
    }
  }
  return Unavailable("cannot measure the workers: {}", deployment_.detail());
}

void Coordinator::Drain() {
  const Lock lock(mutex_);
  draining_ = true;
}

void Coordinator::ShutDown() {
  Lock lock(mutex_);
  draining_ = true;
  if (std::exchange(shut_down_, true)) return;
  dispatcher_.FailAll(ShuttingDown());
  for (const WorkerId id : deployment_.roster().All()) deployment_.roster().at(id).link->Close();
  DispatchAndNotify(std::move(lock));
}

absl::Status Coordinator::Readiness() const {
  const Lock lock(mutex_);
  if (draining_) return ShuttingDown();
  if (deployment_.phase() == Phase::kServing) return absl::OkStatus();
  return Unavailable("{}", deployment_.detail());
}

absl::Status Coordinator::fatal() const {
  const Lock lock(mutex_);
  return deployment_.fatal();
}

bool Coordinator::has_given_up() const {
  const Lock lock(mutex_);
  return !TakesRequestsLocked().ok();
}

bool Coordinator::idle() const {
  const Lock lock(mutex_);
  return dispatcher_.idle();
}

int Coordinator::context() const {
  const Lock lock(mutex_);
  return context_;
}

std::optional<Assignment> Coordinator::assignment() const {
  const Lock lock(mutex_);
  return deployment_.assignment();
}

Cluster Coordinator::cluster() const {
  const Lock lock(mutex_);
  return deployment_.roster().ClusterOf(deployment_.roster().Usable());
}

v1::GetStatusResponse Coordinator::Describe() const {
  const Lock lock(mutex_);
  v1::GetStatusResponse status = StatusReport(deployment_, model_.spec, clock_());
  if (draining_) status.set_state(v1::STATE_STOPPING);
  dispatcher_.Describe(*status.mutable_activity());
  return status;
}

void Coordinator::AwaitChange(absl::Duration wait) const {
  Lock lock(mutex_);
  phase_changed_.wait_for(lock, absl::ToChronoNanoseconds(wait));
}

void Coordinator::PassTimeLocked() {
  const absl::Time now = clock_();
  const absl::Duration elapsed =
      std::clamp(now - std::exchange(last_tick_, now), absl::ZeroDuration(), kLongestTick);
  const absl::Duration in_vain = deployment_.IsLoadAdvancing(now) ? absl::ZeroDuration() : elapsed;
  if (deployment_.phase() == Phase::kServing) {
    dispatcher_.PassTime(elapsed, options_.queue_timeout);
  } else {
    outage_ += in_vain;
  }
  context_outage_ = dispatcher_.has_outgrown() ? context_outage_ + in_vain : outage_;
  if (context_outage_ > options_.recovery_timeout && deployment_.phase() == Phase::kServing) {
    dispatcher_.FailOutgrown(ContextHasShrunk(context_));
  }
}

absl::Status Coordinator::TakesRequestsLocked() const {
  if (draining_) return ShuttingDown();
  if (!deployment_.has_served()) return Unavailable("not serving yet: {}", deployment_.detail());
  if (outage_ > options_.recovery_timeout) {
    return Unavailable("not recovered within {}: {}",
                       absl::FormatDuration(options_.recovery_timeout), deployment_.detail());
  }
  return absl::OkStatus();
}

// Sends the steps that have become possible. Readers are woken last, and outside the lock, so that
// the workers do not wait for them.
void Coordinator::DispatchAndNotify(Lock lock) {
  const Phase before = std::exchange(notified_phase_, deployment_.phase());
  if (before != deployment_.phase() || !deployment_.fatal().ok()) {
    phase_changed_.notify_all();
    if (before == Phase::kServing) dispatcher_.Interrupt(serving_epoch_);
    if (deployment_.phase() == Phase::kServing) {
      const Plan& plan = deployment_.assignment()->plan;
      context_ = plan.limits.context;
      serving_epoch_ = deployment_.epoch();
      outage_ = absl::ZeroDuration();
      dispatcher_.Restart(plan.limits, std::ssize(plan.stages));
    }
  }
  for (const Incident& incident : deployment_.TakeIncidents()) dispatcher_.Weigh(incident);
  while (deployment_.takes_steps() && !shut_down_) {
    v1::CoordinatorMessage message;
    if (!dispatcher_.NextStep(*message.mutable_step())) break;
    deployment_.Broadcast(std::move(message));
  }
  const std::vector<std::shared_ptr<Mailbox>> changed = dispatcher_.TakeChanged();
  lock.unlock();
  for (const std::shared_ptr<Mailbox>& mailbox : changed) {
    mailbox->changed.notify_one();
    if (mailbox->job.on_progress) mailbox->job.on_progress();
  }
}

}  // namespace plimsoll
