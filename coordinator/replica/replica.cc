#include "coordinator/replica/replica.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "coordinator/request/request.h"

namespace plimsoll {
namespace {

absl::Status ContextHasShrunk(int context) {
  return Unavailable(
      "the workers that remain hold a context of {} tokens, too few for this request; "
      "try again when the lost worker is back",
      context);
}

}  // namespace

absl::Status ShuttingDown() { return Unavailable("the coordinator is shutting down"); }

Replica::Replica(Fleet& fleet, const Model& model, const CoordinatorOptions& options,
                 std::shared_ptr<SequenceId> next_sequence)
    : options_(options),
      epochs_(fleet, *this, model, options),
      dispatcher_(model.spec.vocab, std::move(next_sequence)) {}

void Replica::OnMessage(WorkerId id, const v1::WorkerMessage& message) {
  const v1::StepDone* done = epochs_.OnMessage(id, message);
  if (done == nullptr) return;
  const absl::Status finished = dispatcher_.FinishStep(*done);
  if (!finished.ok()) epochs_.Abandon(finished);
}

void Replica::OnPlanned(PlanAnswer answer) { epochs_.OnPlanned(std::move(answer), demand()); }

void Replica::Tick(absl::Duration elapsed) {
  PassTime(elapsed);
  epochs_.Tick(elapsed, demand());
  if (is_draining_) return;
  if (const absl::Status taken = TakesRequests(); !taken.ok()) dispatcher_.FailAll(taken);
}

absl::StatusOr<std::shared_ptr<Mailbox>> Replica::Submit(Job job) {
  RETURN_IF_ERROR(TakesRequests());
  const int64_t length = std::ssize(job.prompt) + std::min(job.max_tokens, 1);
  if (length > context_) {
    if (length > epochs_.longest_context()) {
      return ContextOverflow(job.prompt_field, std::ssize(job.prompt), context_);
    }
    epochs_.NoteRefusalForContext();
    return ContextHasShrunk(context_);
  }
  // The last quarter of the queue is kept for requests of one sequence.
  if (dispatcher_.queued() >= options_.max_queue - (job.is_wide ? options_.max_queue / 4 : 0)) {
    return ResourceExhausted(
        "the queue is full, with {} sequences waiting; try again soon, or raise --max-queue",
        dispatcher_.queued());
  }
  return dispatcher_.Submit(std::move(job));
}

void Replica::Drain() { is_draining_ = true; }

void Replica::Dispatch(const std::function<void(Incident)>& weigh) {
  if (dispatched_epoch_ && dispatched_epoch_ != epochs_.epoch()) {
    dispatcher_.Interrupt(*std::exchange(dispatched_epoch_, std::nullopt));
  }
  if (!dispatched_epoch_ && epochs_.is_serving()) {
    const Plan& plan = epochs_.assignment()->plan;
    dispatched_epoch_ = epochs_.epoch();
    context_ = plan.limits.context;
    outage_ = absl::ZeroDuration();
    dispatcher_.Restart(plan.limits, std::ssize(plan.stages), plan.speculation);
  }
  for (Incident& incident : epochs_.TakeIncidents()) weigh(std::move(incident));
  while (epochs_.phase() == EpochMachine::Phase::kServing) {
    v1::CoordinatorMessage message;
    if (!dispatcher_.NextStep(*message.mutable_step())) break;
    epochs_.Broadcast(std::move(message));
  }
  // A plan that is winding down needs them too, to finish its steps.
  while (epochs_.is_serving()) {
    v1::CoordinatorMessage message;
    if (!dispatcher_.NextMasks(*message.mutable_masks())) break;
    epochs_.SendToSampler(std::move(message));
  }
}

absl::Status Replica::Readiness() const {
  if (is_draining_) return ShuttingDown();
  return epochs_.is_serving() ? absl::OkStatus() : Unavailable("{}", epochs_.detail());
}

absl::Status Replica::TakesRequests() const {
  if (is_draining_) return ShuttingDown();
  if (!epochs_.has_served()) return Unavailable("not serving yet: {}", epochs_.detail());
  if (outage_ > options_.recovery_timeout) {
    return Unavailable("not recovered within {}: {}",
                       absl::FormatDuration(options_.recovery_timeout), epochs_.detail());
  }
  return absl::OkStatus();
}

Demand Replica::demand() const {
  Demand demand = dispatcher_.demand();
  demand.is_draining = is_draining_;
  return demand;
}

void Replica::PassTime(absl::Duration elapsed) {
  const absl::Duration in_vain = epochs_.IsLoadAdvancing() ? absl::ZeroDuration() : elapsed;
  dispatcher_.PassRecoveryTime(in_vain);
  if (!epochs_.is_serving()) {
    outage_ += in_vain;
    return;
  }
  dispatcher_.PassTime(elapsed, options_.queue_timeout);
  if (dispatcher_.has_outgrown()) {
    dispatcher_.FailOutgrown(options_.recovery_timeout, ContextHasShrunk(context_));
  }
}

}  // namespace plimsoll
