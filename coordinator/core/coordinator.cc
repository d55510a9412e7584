#include "coordinator/core/coordinator.h"

#include <algorithm>
#include <utility>

#include "absl/random/random.h"
#include "base/status.h"
#include "coordinator/sharing/status_report.h"

namespace plimsoll {

struct Coordinator::Errands {
  void TakeFrom(const Deployment& deployment, DeployedReplica& one) {
    const EpochMachine& epochs = one.replica.epochs();
    const auto position = std::pair(epochs.epoch(), epochs.phase());
    has_new_phase |= std::exchange(one.notified, position).second != position.second;
    TakeChanged(one.replica.dispatcher());
    if (std::optional<PlanQuery> query = one.replica.epochs().TakePlanQuery()) {
      query->replica = one.id;
      query->model = deployment.model();
      queries.push_back(*std::move(query));
    }
    for (MaskOrder& order : one.replica.dispatcher().TakeMaskOrders()) {
      order.model = deployment.model();
      orders.push_back(std::move(order));
    }
  }

  void DispatchAll(Deployment& deployment) {
    deployment.DispatchAll();
    TakeChanged(deployment.lobby());
    for (auto& [id, one] : deployment.replicas()) TakeFrom(deployment, one);
  }

  void TakeChanged(Dispatcher& dispatcher) {
    std::vector<std::shared_ptr<Mailbox>> more = dispatcher.TakeChanged();
    if (changed.empty()) return changed.swap(more);
    changed.insert(changed.end(), more.begin(), more.end());
  }

  std::vector<std::shared_ptr<Mailbox>> changed;
  std::vector<PlanQuery> queries;
  std::vector<MaskOrder> orders;
  std::optional<AllotmentQuery> allotment;
  bool has_new_phase = false;
};

class Coordinator::Handle final : public ModelHandle {
 public:
  Handle(Coordinator& coordinator, std::shared_ptr<Deployment> deployment)
      : coordinator_(coordinator), deployment_(std::move(deployment)) {}

  absl::StatusOr<std::shared_ptr<Mailbox>> Submit(Job job) override {
    Lock lock(coordinator_.mutex_);
    ASSIGN_OR_RETURN(std::shared_ptr<Mailbox> mailbox, deployment_->Submit(std::move(job)));
    Dispatch(std::move(lock), *mailbox);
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
    std::vector<SampledToken> sampled = deployment_->DispatcherOf(mailbox).Collect(mailbox);
    if (resumes) Dispatch(std::move(lock), mailbox);
    return sampled;
  }

  void Stop(const Mailbox& mailbox, int choice) override {
    Lock lock(coordinator_.mutex_);
    deployment_->DispatcherOf(mailbox).Stop(mailbox, choice);
    Dispatch(std::move(lock), mailbox);
  }

  void Cancel(const Mailbox& mailbox) override {
    Lock lock(coordinator_.mutex_);
    Dispatcher& dispatcher = deployment_->DispatcherOf(mailbox);
    dispatcher.Cancel(mailbox);
    // Scheduling looks at the whole queue, and thousands may leave at once. The end of a step in
    // flight does it for all of them.
    if (!dispatcher.has_steps_in_flight()) Dispatch(std::move(lock), mailbox);
  }

  absl::Status Readiness() const override {
    const Lock lock(coordinator_.mutex_);
    return deployment_->Readiness();
  }

  int context() const override {
    const Lock lock(coordinator_.mutex_);
    return deployment_->context();
  }

  std::optional<absl::Status> outcome() const override {
    const Lock lock(coordinator_.mutex_);
    const Deployment& deployment = *deployment_;
    if (!deployment.standing.failure.ok()) return deployment.standing.failure;
    if (deployment.is_draining()) return deployment.Readiness();
    const auto has_served = [](const auto& entry) { return entry.second.replica.context() > 0; };
    const bool is_whole =
        deployment.has_served() && std::ranges::all_of(deployment.replicas(), has_served);
    if (is_whole || deployment.is_on_demand()) return absl::OkStatus();
    return std::nullopt;
  }

  v1::ModelStatus Describe() const override {
    const Lock lock(coordinator_.mutex_);
    return ModelReport(*deployment_, /*with_plans=*/true);
  }

  void Unload() override {
    coordinator_.TakeEvent([this] { coordinator_.allotter_.Unload(*deployment_); });
  }

  bool is_gone() const override {
    const Lock lock(coordinator_.mutex_);
    return deployment_->standing.is_gone && !coordinator_.allotter_.is_freeing_memory();
  }

 private:
  void Dispatch(Lock lock, const Mailbox& mailbox) {
    DeployedReplica* one = deployment_->ReplicaOf(mailbox);
    if (one != nullptr) coordinator_.DispatchAndNotify(std::move(lock), {deployment_.get(), one});
  }

  Coordinator& coordinator_;
  const std::shared_ptr<Deployment> deployment_;
};

Coordinator::Coordinator(Clock clock, Planner planner, MaskMaker mask_maker,
                         AllotmentMaker allotment_maker)
    : clock_(std::move(clock)),
      planner_(planner ? std::move(planner)
                       : Planner([this](const PlanQuery& query) { OnPlanned(query.Answer()); })),
      mask_maker_(mask_maker ? std::move(mask_maker) : MaskMaker([this](const MaskOrder& order) {
        OnMaskMade(order.Make());
      })),
      allotment_maker_(allotment_maker ? std::move(allotment_maker)
                                       : AllotmentMaker([this](const AllotmentQuery& query) {
                                           OnAllotted(query.Answer());
                                         })),
      fleet_(absl::Uniform<uint64_t>(absl::BitGen())) {}

Coordinator::Coordinator(const Model& model, const CoordinatorOptions& options, Clock clock,
                         Planner planner, MaskMaker mask_maker)
    : Coordinator(std::move(clock), std::move(planner), std::move(mask_maker)) {
  const std::shared_ptr<const Model> borrowed(std::shared_ptr<void>(), &model);
  own_handle_ = AddModels({{borrowed, options}}).front();
}

template <typename Event>
void Coordinator::TakeEvent(const Event& event) {
  Lock lock(mutex_);
  if (shut_down_) return;
  fleet_.SetTime(clock_());
  event();
  DispatchAndNotify(std::move(lock));
}

template <typename Event>
void Coordinator::TakeReplicaEvent(const Event& event) {
  Lock lock(mutex_);
  if (shut_down_) return;
  fleet_.SetTime(clock_());
  const Allotter::Employer employer = event();
  if (employer.replica != nullptr) DispatchAndNotify(std::move(lock), employer);
}

std::vector<std::shared_ptr<ModelHandle>> Coordinator::AddModels(
    const std::vector<ModelToDeploy>& models) {
  std::vector<std::shared_ptr<ModelHandle>> handles;
  std::vector<std::shared_ptr<Deployment>> added;
  const Lock lock(mutex_);
  for (const auto& [model, options] : models) {
    added.push_back(std::make_shared<Deployment>(fleet_, model, options, next_sequence_));
    if (is_draining_) added.back()->Drain();
    handles.push_back(std::make_shared<Handle>(*this, added.back()));
  }
  if (!std::exchange(has_added_models_, true) && !models.empty()) first_handle_ = handles.front();
  allotter_.Add(added);  // The next tick does the rest.
  phase_changed_.notify_all();
  return handles;
}

absl::StatusOr<WorkerId> Coordinator::Join(const v1::Hello& hello, WorkerConnection* link) {
  absl::StatusOr<WorkerId> id = ShuttingDown();
  TakeEvent([&] {
    id = fleet_.Join(hello, link);
    if (id.ok()) allotter_.OnJoined(*id);
  });
  return id;
}

void Coordinator::Receive(WorkerId id, const v1::WorkerMessage& message) {
  TakeReplicaEvent([&] {
    if (!fleet_.roster().contains(id)) return Allotter::Employer{};
    const Allotter::Employer employer = allotter_.EmployerOf(fleet_.roster().at(id).lessee);
    fleet_.Receive(id, message);
    return employer;
  });
}

void Coordinator::Leave(WorkerId id) {
  TakeEvent([&] { fleet_.Lose(id, "its connection closed"); });
}

void Coordinator::OnPlanned(PlanAnswer answer) {
  TakeReplicaEvent([&] {
    for (const auto& deployment : allotter_.deployments()) {
      const auto found = deployment->replicas().find(answer.replica);
      if (found == deployment->replicas().end()) continue;
      found->second.replica.OnPlanned(std::move(answer));
      return Allotter::Employer{deployment.get(), &found->second};
    }
    return Allotter::Employer{};
  });
}

// Its request may have moved since the mask was ordered.
void Coordinator::OnMaskMade(MadeMask made) {
  TakeReplicaEvent([&] {
    for (const auto& deployment : allotter_.deployments()) {
      for (auto& [id, one] : deployment->replicas()) {
        if (!one.replica.dispatcher().Has(made.id)) continue;
        one.replica.dispatcher().DeliverMask(std::move(made));
        return Allotter::Employer{deployment.get(), &one};
      }
    }
    return Allotter::Employer{};
  });
}

void Coordinator::OnAllotted(AllotmentAnswer answer) {
  TakeEvent([&] { allotter_.OnAllotted(std::move(answer)); });
}

void Coordinator::Tick() {
  TakeEvent([this] {
    ++ticks_;
    const absl::Duration elapsed = fleet_.Tick();
    for (const auto& deployment : allotter_.deployments()) deployment->Tick(elapsed);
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

Allotter::Employer Coordinator::FirstReplica() const {
  if (allotter_.deployments().empty()) return {};
  Deployment& deployment = *allotter_.deployments().front();
  if (deployment.replicas().empty()) return {};
  return {&deployment, &deployment.replicas().begin()->second};
}

absl::StatusOr<std::vector<v1::Probed>> Coordinator::Probe(const v1::Probe& probe) {
  Lock lock(mutex_);
  DeployedReplica* first = FirstReplica().replica;
  if (first == nullptr || !first->replica.epochs().has_served()) {
    return Unavailable("cannot measure the workers before the model serves");
  }
  EpochMachine& epochs = first->replica.epochs();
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
  is_draining_ = true;
  for (const auto& deployment : allotter_.deployments()) deployment->Drain();
}

void Coordinator::ShutDown() {
  Drain();
  TakeEvent([this] {
    shut_down_ = true;
    for (const auto& deployment : allotter_.deployments()) deployment->FailAll(ShuttingDown());
    for (const WorkerId id : fleet_.roster().All()) fleet_.roster().at(id).link->Close();
  });
}

absl::Status Coordinator::Readiness() const {
  const Lock lock(mutex_);
  if (is_draining_) return ShuttingDown();
  absl::Status first_refusal;
  bool has_sleeper = false;
  bool is_starting = false;
  for (const auto& deployment : allotter_.deployments()) {
    if (deployment->is_draining()) continue;
    if (deployment->is_on_demand() && !deployment->has_served()) {
      has_sleeper = true;
      continue;
    }
    const absl::Status ready = deployment->Readiness();
    if (ready.ok()) return absl::OkStatus();
    first_refusal.Update(ready);
    is_starting |= !deployment->has_served() && !deployment->options().is_optional;
  }
  // A model that is asleep takes requests, but is no sign that the server has come up.
  if (!has_sleeper || is_starting) return first_refusal;
  return fleet_.roster().devices().empty() ? Unavailable("waiting for workers: none has joined")
                                           : absl::OkStatus();
}

absl::Status Coordinator::fatal() const {
  const Lock lock(mutex_);
  return allotter_.fatal();
}

bool Coordinator::has_given_up() const {
  const Lock lock(mutex_);
  bool has_any = false;
  for (const auto& deployment : allotter_.deployments()) {
    if (deployment->is_draining() || !deployment->has_served()) continue;
    if (!deployment->has_given_up()) return false;
    has_any = true;
  }
  // With every model asleep or unloaded, only the want of a device is hopeless.
  return has_any || fleet_.roster().devices().empty();
}

bool Coordinator::idle() const {
  const Lock lock(mutex_);
  return std::ranges::all_of(allotter_.deployments(), &Deployment::idle);
}

const ModelSpec& Coordinator::model() const {
  const Lock lock(mutex_);
  return allotter_.deployments().front()->model()->spec;
}

std::optional<Assignment> Coordinator::assignment() const {
  const Lock lock(mutex_);
  const DeployedReplica* first = FirstReplica().replica;
  return first != nullptr ? first->replica.epochs().assignment() : std::nullopt;
}

Cluster Coordinator::cluster() const {
  const Lock lock(mutex_);
  return fleet_.roster().EmptyCluster();
}

v1::GetStatusResponse Coordinator::Describe() const {
  const Lock lock(mutex_);
  v1::GetStatusResponse status = StatusReport(fleet_, allotter_, clock_());
  if (is_draining_) status.set_state(v1::STATE_STOPPING);
  return status;
}

v1::ListModelsResponse Coordinator::ListModels() const {
  const Lock lock(mutex_);
  v1::ListModelsResponse list;
  for (const auto& deployment : allotter_.deployments()) {
    if (!deployment->standing.is_gone)
      *list.add_models() = ModelReport(*deployment, /*with_plans=*/false);
  }
  return list;
}

void Coordinator::AwaitChange(absl::Duration wait) const {
  Lock lock(mutex_);
  phase_changed_.wait_for(lock, absl::ToChronoNanoseconds(wait));
}

// Sends the steps that have become possible.
void Coordinator::DispatchAndNotify(Lock lock) {
  if (!shut_down_) allotter_.Act();
  Errands errands{.allotment = allotter_.TakeQuery()};
  for (const auto& deployment : allotter_.deployments()) errands.DispatchAll(*deployment);
  Run(std::move(errands), std::move(lock));
}

void Coordinator::DispatchAndNotify(Lock lock, const Allotter::Employer& employer) {
  Errands errands;
  const EpochMachine& epochs = employer.replica->replica.epochs();
  if (employer.replica->notified == std::pair(epochs.epoch(), epochs.phase())) {
    employer.deployment->Dispatch(*employer.replica);
    errands.TakeFrom(*employer.deployment, *employer.replica);
  } else {
    allotter_.Follow(employer);
    errands.DispatchAll(*employer.deployment);
  }
  Run(std::move(errands), std::move(lock));
}

void Coordinator::Run(Errands errands, Lock lock) {
  if (errands.has_new_phase) phase_changed_.notify_all();
  lock.unlock();
  for (MaskOrder& order : errands.orders) mask_maker_(std::move(order));
  for (const std::shared_ptr<Mailbox>& mailbox : errands.changed) {
    mailbox->changed.notify_one();
    if (mailbox->job.on_progress) mailbox->job.on_progress();
  }
  for (PlanQuery& query : errands.queries) planner_(std::move(query));
  if (errands.allotment) allotment_maker_(*std::move(errands.allotment));
}

}  // namespace plimsoll
