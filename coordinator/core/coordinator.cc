#include "coordinator/core/coordinator.h"

#include <algorithm>
#include <utility>

#include "absl/random/random.h"
#include "base/status.h"
#include "coordinator/replica/status_report.h"

namespace plimsoll {

class Coordinator::Handle final : public ReplicaHandle {
 public:
  Handle(Coordinator& coordinator, Replica& replica)
      : coordinator_(coordinator), replica_(replica) {}

  absl::StatusOr<std::shared_ptr<Mailbox>> Submit(Job job) override {
    Lock lock(coordinator_.mutex_);
    ASSIGN_OR_RETURN(std::shared_ptr<Mailbox> mailbox, replica_.Submit(std::move(job)));
    coordinator_.DispatchAndNotify(std::move(lock));
    return mailbox;
  }

  absl::StatusOr<std::vector<SampledToken>> Collect(Mailbox& mailbox,
                                                    absl::Duration wait) override {
    Lock lock(coordinator_.mutex_);
    if (wait > absl::ZeroDuration()) {
      mailbox.changed.wait_for(lock, absl::ToChronoNanoseconds(std::min(wait, absl::Hours(1))),
                               [&] { return !mailbox.sampled.empty() || !mailbox.error.ok(); });
    }
    if (mailbox.sampled.empty() && !mailbox.error.ok()) return mailbox.error;
    const bool resumes = mailbox.paused;
    std::vector<SampledToken> sampled = replica_.dispatcher().Collect(mailbox);
    if (resumes) coordinator_.DispatchAndNotify(std::move(lock));
    return sampled;
  }

  void Stop(const Mailbox& mailbox, int choice) override {
    Lock lock(coordinator_.mutex_);
    replica_.dispatcher().Stop(mailbox, choice);
    coordinator_.DispatchAndNotify(std::move(lock));
  }

  void Cancel(const Mailbox& mailbox) override {
    Lock lock(coordinator_.mutex_);
    replica_.dispatcher().Cancel(mailbox);
    // Scheduling looks at the whole queue, and thousands may leave at once. The end of a step in
    // flight does it for all of them.
    if (!replica_.dispatcher().has_steps_in_flight())
      coordinator_.DispatchAndNotify(std::move(lock));
  }

  absl::Status Readiness() const override {
    const Lock lock(coordinator_.mutex_);
    return replica_.Readiness();
  }

  int context() const override {
    const Lock lock(coordinator_.mutex_);
    return replica_.context();
  }

 private:
  Coordinator& coordinator_;
  Replica& replica_;
};

Coordinator::Coordinator(const Model& model, const CoordinatorOptions& options, Clock clock,
                         Planner planner, MaskMaker mask_maker)
    : model_(model),
      clock_(std::move(clock)),
      planner_(planner ? std::move(planner)
                       : Planner([this](const PlanQuery& query) { OnPlanned(query.Answer()); })),
      mask_maker_(mask_maker ? std::move(mask_maker) : MaskMaker([this](const MaskOrder& order) {
        OnMaskMade(order.Make());
      })),
      fleet_(absl::Uniform<uint64_t>(absl::BitGen())),
      replica_(fleet_, model, options),
      handle_(std::make_unique<Handle>(*this, replica_)) {
  fleet_.LeaseNewcomersTo(replica_);
}

template <typename Event>
void Coordinator::TakeEvent(const Event& event) {
  Lock lock(mutex_);
  if (shut_down_) return;
  fleet_.SetTime(clock_());
  event();
  DispatchAndNotify(std::move(lock));
}

absl::StatusOr<WorkerId> Coordinator::Join(const v1::Hello& hello, WorkerConnection* link) {
  absl::StatusOr<WorkerId> id = ShuttingDown();
  TakeEvent([&] { id = fleet_.Join(hello, link); });
  return id;
}

void Coordinator::Receive(WorkerId id, const v1::WorkerMessage& message) {
  TakeEvent([&] { fleet_.Receive(id, message); });
}

void Coordinator::Leave(WorkerId id) {
  TakeEvent([&] { fleet_.Lose(id, "its connection closed"); });
}

void Coordinator::OnPlanned(PlanAnswer answer) {
  TakeEvent([&] { replica_.OnPlanned(std::move(answer)); });
}

void Coordinator::OnMaskMade(MadeMask made) {
  TakeEvent([&] { replica_.dispatcher().DeliverMask(std::move(made)); });
}

void Coordinator::Tick() {
  TakeEvent([this] {
    ++ticks_;
    replica_.Tick(fleet_.Tick());
  });
}

int64_t Coordinator::ticks() const {
  const Lock lock(mutex_);
  return ticks_;
}

void Coordinator::SetMeasuredLinks(std::vector<MeasuredLink> links) {
  const Lock lock(mutex_);
  fleet_.roster().SetMeasuredLinks(std::move(links));
}

absl::StatusOr<std::vector<v1::Probed>> Coordinator::Probe(const v1::Probe& probe) {
  Lock lock(mutex_);
  EpochMachine& epochs = replica_.epochs();
  const auto is_serving = [&, epoch = epochs.epoch()] {
    return !shut_down_ && epochs.is_serving() && epochs.epoch() == epoch;
  };
  if (is_serving()) epochs.StartProbe(probe);
  std::vector<v1::Probed> answers;
  // A worker that does not answer is ended by its watchdog, which ends the epoch.
  while (is_serving()) {
    const std::vector<Assignment::Seat>& seats = epochs.assignment()->seats;
    if (answers.size() == seats.size()) return answers;
    if (const WorkerId next = seats[answers.size()].worker; epochs.probed().contains(next)) {
      answers.push_back(epochs.probed().at(next));
    } else {
      phase_changed_.wait_for(lock, std::chrono::milliseconds(10));
    }
  }
  return Unavailable("cannot measure the workers: {}", epochs.detail());
}

void Coordinator::Drain() {
  const Lock lock(mutex_);
  replica_.Drain();
}

void Coordinator::ShutDown() {
  TakeEvent([this] {
    shut_down_ = true;
    replica_.ShutDown();
    for (const WorkerId id : fleet_.roster().All()) fleet_.roster().at(id).link->Close();
  });
}

absl::Status Coordinator::fatal() const {
  const Lock lock(mutex_);
  return replica_.epochs().fatal();
}

bool Coordinator::has_given_up() const {
  const Lock lock(mutex_);
  return !replica_.TakesRequests().ok();
}

bool Coordinator::idle() const {
  const Lock lock(mutex_);
  return replica_.dispatcher().idle();
}

std::optional<Assignment> Coordinator::assignment() const {
  const Lock lock(mutex_);
  return replica_.epochs().assignment();
}

Cluster Coordinator::cluster() const {
  const Lock lock(mutex_);
  return fleet_.roster().ClusterOf(fleet_.roster().Usable());
}

v1::GetStatusResponse Coordinator::Describe() const {
  const Lock lock(mutex_);
  return StatusReport(fleet_, replica_, model_.spec, clock_());
}

void Coordinator::AwaitChange(absl::Duration wait) const {
  Lock lock(mutex_);
  phase_changed_.wait_for(lock, absl::ToChronoNanoseconds(wait));
}

// Sends the steps that have become possible. Masks are ordered, readers woken and the planner asked
// afterwards, and outside the lock, so that the workers wait for none of them.
void Coordinator::DispatchAndNotify(Lock lock) {
  EpochMachine& epochs = replica_.epochs();
  if (std::exchange(notified_phase_, epochs.phase()) != epochs.phase() || !epochs.fatal().ok()) {
    phase_changed_.notify_all();
  }
  replica_.Dispatch();
  const std::vector<std::shared_ptr<Mailbox>> changed = replica_.dispatcher().TakeChanged();
  std::optional<PlanQuery> query = epochs.TakePlanQuery();
  std::vector<MaskOrder> orders = replica_.dispatcher().TakeMaskOrders();
  lock.unlock();
  for (MaskOrder& order : orders) mask_maker_(std::move(order));
  for (const std::shared_ptr<Mailbox>& mailbox : changed) {
    mailbox->changed.notify_one();
    if (mailbox->job.on_progress) mailbox->job.on_progress();
  }
  if (query) planner_(*std::move(query));
}

}  // namespace plimsoll
