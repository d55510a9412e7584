#include "coordinator/sharing/deployment.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "coordinator/request/request.h"
#include "coordinator/sharing/routing.h"
#include "coordinator/sharing/shared_search.h"
#include "proto/delivery.h"

namespace plimsoll {
namespace {

// A request that may be what kills workers stays with its replica so long, to spare the others.
constexpr absl::Duration kSuspectsStay = absl::Seconds(3);

int64_t MostTokensOf(const Job& job) { return std::ssize(job.prompt) + job.max_tokens; }
int64_t FewestTokensOf(const Job& job) {
  return std::ssize(job.prompt) + std::min(job.max_tokens, 1);
}

CoordinatorOptions WithSharedSearch(CoordinatorOptions options) {
  if (options.plan.replicas != 1) options.search = SharedSearch(std::move(options.search));
  return options;
}

}  // namespace

Deployment::Deployment(Fleet& fleet, std::shared_ptr<const Model> model, CoordinatorOptions options,
                       std::shared_ptr<SequenceId> next_sequence)
    : fleet_(fleet),
      model_(std::move(model)),
      content_id_(ContentIdOf(*model_)),
      options_(WithSharedSearch(std::move(options))),
      next_sequence_(std::move(next_sequence)),
      lobby_(model_->spec.vocab, next_sequence_),
      last_used_(fleet.now()) {
  standing.is_awake = !is_on_demand();
}

DeployedReplica& Deployment::AddReplica(int64_t id, const CoordinatorOptions& options) {
  std::set<int> taken;
  for (const auto& [other_id, other] : replicas_) taken.insert(other.number);
  DeployedReplica& added =
      replicas_.try_emplace(id, fleet_, *model_, options, next_sequence_).first->second;
  added.id = id;
  while (taken.contains(added.number)) ++added.number;
  if (is_draining_) added.replica.Drain();
  if (names_replicas_) NameReplicas();
  return added;
}

void Deployment::DropReplica(int64_t id) {
  Replica& replica = replicas_.at(id).replica;
  Dispatcher& dispatcher = replica.dispatcher();
  dispatcher.Interrupt(replica.epochs().epoch());
  for (const auto& mailbox : dispatcher.Movable(/*only_outgrown=*/false)) {
    dispatcher.HandOver(mailbox, lobby_);
    mailbox->replica = 0;
  }
  lobby_.AddChanged(dispatcher.TakeChanged());
  fleet_.Forget(replica);
  replicas_.erase(id);
}

void Deployment::NameReplicas() {
  names_replicas_ = true;
  for (auto& [id, one] : replicas_) {
    one.replica.epochs().SetName(
        options_.plan.replicas == 1 ? name() : fmt::format("{}, replica {}", name(), one.number));
  }
}

absl::StatusOr<std::shared_ptr<Mailbox>> Deployment::Submit(Job job) {
  if (standing.unloads_by) return Readiness();
  if (is_draining_) return ShuttingDown();
  last_used_ = fleet_.now();
  if (!has_served()) {
    if (!is_on_demand()) return Unavailable("not serving yet: {}", Detail());
    if (lobby_.queued() >= options_.max_queue) {
      return ResourceExhausted("{} sequences are waiting for {} to load; try again soon",
                               lobby_.queued(), name());
    }
    standing.is_awake = true;
    return lobby_.Submit(std::move(job));
  }
  DeployedReplica* chosen = &replicas_.begin()->second;
  if (replicas_.size() > 1) {
    // So that it ends at the same length on any replica.
    const int context = PromisedContext();
    if (FewestTokensOf(job) > context) {
      return ContextOverflow(job.prompt_field, std::ssize(job.prompt), context);
    }
    job.max_tokens = std::min(job.max_tokens, context - static_cast<int>(job.prompt.size()));
    chosen = Route(job, MostTokensOf(job));
    if (chosen == nullptr) chosen = Route(job, FewestTokensOf(job));
    if (chosen == nullptr) chosen = &RouteWhileRecovering();
  }
  ASSIGN_OR_RETURN(std::shared_ptr<Mailbox> mailbox, chosen->replica.Submit(std::move(job)));
  mailbox->replica = chosen->id;
  return mailbox;
}

// Among the replicas that serve and hold so many tokens; null if there is none. One whose worker
// asks to leave is the last choice, or its requests would never let that go.
DeployedReplica* Deployment::Route(const Job& job, int64_t tokens) {
  const auto is_losing_a_worker = [this](const DeployedReplica* one) {
    return std::ranges::any_of(one->replica.epochs().assignment()->seats, [this](const auto& seat) {
      return fleet_.roster().at(seat.worker).vitals.leaving();
    });
  };
  std::vector<DeployedReplica*> open;
  for (auto& [id, one] : replicas_) {
    if (one.replica.is_open() && one.replica.context() >= tokens) open.push_back(&one);
  }
  if (open.empty()) return nullptr;
  if (!std::ranges::all_of(open, is_losing_a_worker)) std::erase_if(open, is_losing_a_worker);
  std::vector<RouteChoice> choices;
  for (const DeployedReplica* one : open) {
    const Dispatcher& dispatcher = one->replica.dispatcher();
    choices.push_back({dispatcher.CachedTokens(job), dispatcher.sequences(),
                       one->replica.epochs().assignment()->plan.predicted.batch_tokens_per_second,
                       one->last_chosen});
  }
  DeployedReplica* chosen = open[ChooseRoute(choices, static_cast<int>(job.prompt.size()))];
  chosen->last_chosen = ++choices_made_;
  return chosen;
}

// The request waits there, and moves if another is back first.
DeployedReplica& Deployment::RouteWhileRecovering() {
  return std::ranges::max_element(replicas_, {},
                                  [](const auto& entry) {
                                    const Replica& replica = entry.second.replica;
                                    return std::tuple(replica.TakesRequests().ok(),
                                                      replica.context(),
                                                      -replica.dispatcher().sequences());
                                  })
      ->second;
}

DeployedReplica* Deployment::ReplicaOf(const Mailbox& mailbox) {
  const auto found = replicas_.find(mailbox.replica);
  return found == replicas_.end() ? nullptr : &found->second;
}

Dispatcher& Deployment::DispatcherOf(const Mailbox& mailbox) {
  DeployedReplica* one = ReplicaOf(mailbox);
  return one != nullptr ? one->replica.dispatcher() : lobby_;
}

void Deployment::Dispatch(DeployedReplica& one) {
  one.replica.Dispatch([this](Incident incident) {
    if (replicas_.size() > 1) incident.context_without.reset();  // There is somewhere else to run.
    for (auto& [id, any] : replicas_) any.replica.dispatcher().Weigh(incident);
  });
}

void Deployment::DispatchAll() {
  for (auto& [id, one] : replicas_) Dispatch(one);
  if (replicas_.size() == 1 && lobby_.idle()) return;
  const auto is_open = [](const auto& entry) { return entry.second.replica.is_open(); };
  if (std::ranges::none_of(replicas_, is_open)) return;
  const int64_t choices_before = choices_made_;
  for (auto& [id, one] : replicas_) MoveRequestsOf(one);
  EmptyLobby();
  if (choices_made_ == choices_before) return;
  for (auto& [id, one] : replicas_) Dispatch(one);
}

// Those of a replica that has stopped, and those that no longer fit one whose context has shrunk.
void Deployment::MoveRequestsOf(DeployedReplica& source) {
  Replica& replica = source.replica;
  const bool is_serving = replica.epochs().is_serving();
  if (is_serving && !replica.dispatcher().has_outgrown()) return;
  for (const auto& mailbox : replica.dispatcher().Movable(/*only_outgrown=*/is_serving)) {
    if (!is_serving && mailbox->suspicion.is_suspect() && replica.outage() < kSuspectsStay)
      continue;
    const Job& job = mailbox->job;
    DeployedReplica* target =
        Route(job, std::min<int64_t>(MostTokensOf(job), replica.epochs().longest_context()));
    if (target == nullptr || target == &source) continue;
    replica.dispatcher().HandOver(mailbox, target->replica.dispatcher());
    mailbox->replica = target->id;
    ++moved_requests_;
  }
}

void Deployment::EmptyLobby() {
  const int context = PromisedContext();
  for (const auto& mailbox : lobby_.Movable(/*only_outgrown=*/false)) {
    const Job& job = mailbox->job;
    if (FewestTokensOf(job) > context) {
      lobby_.Fail(mailbox, ContextOverflow(job.prompt_field, std::ssize(job.prompt), context));
    } else if (DeployedReplica* target =
                   Route(job, std::min<int64_t>(MostTokensOf(job), context))) {
      lobby_.HandOver(mailbox, target->replica.dispatcher());
      mailbox->replica = target->id;
    }
  }
}

void Deployment::Tick(absl::Duration elapsed) {
  bool is_loading = false;
  for (auto& [id, one] : replicas_) {
    one.replica.Tick(elapsed);
    is_loading |= one.replica.epochs().IsLoadAdvancing();
  }
  if (has_served()) last_context_ = PromisedContext();
  if (!idle() || !has_served()) last_used_ = fleet_.now();
  if (lobby_.idle()) lobby_wait_ = absl::ZeroDuration();
  if (!is_loading && !lobby_.idle()) lobby_wait_ += elapsed;
  if (lobby_wait_ <= options_.recovery_timeout) return;
  lobby_.FailAll(Unavailable("{} has not loaded within {}: {}", name(),
                             absl::FormatDuration(options_.recovery_timeout), Detail()));
}

void Deployment::Drain() {
  is_draining_ = true;
  for (auto& [id, one] : replicas_) one.replica.Drain();
}

void Deployment::FailAll(const absl::Status& error) {
  lobby_.FailAll(error);
  for (auto& [id, one] : replicas_) one.replica.dispatcher().FailAll(error);
}

absl::Status Deployment::Readiness() const {
  if (standing.unloads_by) return Unavailable("{} is being unloaded", name());
  if (is_draining_) return ShuttingDown();
  const auto is_serving = [](const auto& entry) {
    return entry.second.replica.epochs().is_serving();
  };
  // One that is loading on demand takes requests too.
  if (std::ranges::any_of(replicas_, is_serving) || (is_on_demand() && !has_served())) {
    return absl::OkStatus();
  }
  return Unavailable("{}", Detail());
}

std::string Deployment::Detail() const {
  if (standing.unloads_by) return "finishing its requests, to be unloaded";
  if (!standing.failure.ok()) return Message(standing.failure);
  if (!standing.is_awake) return "loads when it is asked for";
  if (replicas_.empty()) return standing.problem.empty() ? "planning" : standing.problem;
  const EpochMachine* furthest = nullptr;
  int serving = 0;
  for (const auto& [id, one] : replicas_) {
    const EpochMachine& epochs = one.replica.epochs();
    serving += epochs.is_serving() ? 1 : 0;
    if (furthest == nullptr || epochs.phase() > furthest->phase()) furthest = &epochs;
  }
  const int wanted = options_.plan.replicas.value_or(static_cast<int>(replicas_.size()));
  if (wanted == 1 || serving == 0) return furthest->detail();
  return fmt::format("serving with a context of {} tokens, on {} of {} replicas", context(),
                     serving, wanted);
}

bool Deployment::has_served() const { return PromisedContext() > 0; }

bool Deployment::has_given_up() const {
  if (is_draining_ || !has_served()) return false;
  return std::ranges::none_of(
      replicas_, [](const auto& entry) { return entry.second.replica.TakesRequests().ok(); });
}

bool Deployment::idle() const {
  return lobby_.idle() && std::ranges::all_of(replicas_, [](const auto& entry) {
           return entry.second.replica.dispatcher().idle();
         });
}

int Deployment::PromisedContext() const {
  int context = 0;
  for (const auto& [id, one] : replicas_) {
    const int longest = one.replica.epochs().longest_context();
    if (longest > 0 && (context == 0 || longest < context)) context = longest;
  }
  return context;
}

int Deployment::context() const {
  int context = 0;
  for (const auto& [id, one] : replicas_) context = std::max(context, one.replica.context());
  if (context > 0) return std::min(context, PromisedContext());
  if (!is_on_demand()) return 0;
  if (last_context_ > 0) return last_context_;
  return options_.plan.context.value_or(model_->spec.trained_context);
}

}  // namespace plimsoll
