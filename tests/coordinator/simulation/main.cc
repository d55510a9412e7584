// Drives the real Coordinator, under a simulated clock, through seeded schedules of delays, slow
// plans, losses and restarts, and checks its promises all the way.
//
//   recovery_simulation FIRST_SEED COUNT
//
// With a COUNT of 1 it prints the faults and the coordinator's log.
#include <deque>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "base/log.h"
#include "base/status.h"
#include "planner/make_plan.h"
#include "tests/coordinator/fake_workers.h"
#include "tests/coordinator/simulation/slow_planner.h"
#include "tests/coordinator/simulation/worker.h"

namespace plimsoll::simulation {
namespace {

constexpr Ms kTickMs = 250;
constexpr Ms kFaultsEndMs = 15'000;        // After the first plan serves.
constexpr Ms kMustSettleMs = 280'000;      // Within the default --recovery-timeout.
constexpr int64_t kRoomyBytes = 8 * kMiB;  // Holds the model alone.
constexpr int64_t kTightBytes = 3 * kMiB;  // Any two hold it.
constexpr int kContext = 128;              // Unless it is automatic.
constexpr int kSeedsReplayed = 20;

// The first three may cost nothing but their own time.
enum Fault {
  kSlowTask,
  kHiccup,
  kCoordinatorPause,
  kKill,
  kFreeze,
  kPartition,
  kCut,
  kHang,
  kBadLoad,
  kDrain,
  kCoordinatorRestart,
  kBadDevice,  // Not drawn like the rest: see NextFault.
};
constexpr const char* kFaultNames[] = {"slow task",
                                       "hiccup",
                                       "coordinator pause",
                                       "kill",
                                       "freeze",
                                       "partition",
                                       "cut link",
                                       "hang",
                                       "bad load",
                                       "drain",
                                       "coordinator restart",
                                       "bad device"};

struct Client {
  Ms submits_at = 0;
  std::vector<int32_t> prompt;
  int max_tokens = 0;
  Ms cancels_at = kForever;
  std::shared_ptr<Mailbox> mailbox;
  std::vector<int32_t> tokens;
  bool is_done = false;

  bool is_poison() const { return prompt.front() >= kKillsInDecode; }
};

struct Tally {
  int64_t faults = 0;
  int64_t recoveries = 0;
  int64_t answers = 0;
  int64_t accepted_drafts = 0;
  int64_t poison_requests = 0;
  int64_t bad_devices = 0;
  int64_t automatic_contexts = 0;
  int64_t lowered_concurrencies = 0;  // Schedules in which one was traded for context.
  int64_t loads = 0;
  int64_t kept_shards = 0;
  int64_t simulated_ms = 0;

  bool operator==(const Tally&) const = default;
};

// The context that so many workers hold at a concurrency of 1.
int ContextHeldBy(const Model& model, int workers, int64_t bytes) {
  Roster roster;
  for (int i = 0; i < workers; ++i) {
    roster.Add(FakeHello(fmt::format("host{}", i), bytes), nullptr, {}).IgnoreError();
  }
  return MakePlan(model.spec, roster.ClusterOf(roster.All()), {.speculation = Speculation::kNgram})
      ->max_context;
}

class Schedule {
 public:
  Schedule(const Model& model, uint64_t seed, Tally& tally)
      : model_(model), world_(seed), planner_(seed), tally_(tally) {
    const int count = static_cast<int>(world_.Between(2, kMostWorkers));
    const int needed_workers = world_.OneIn(2) ? 1 : 2;
    const int64_t bytes = needed_workers == 1 ? kRoomyBytes : kTightBytes;
    shares_device_ = world_.OneIn(3);
    for (int i = 0; i < count; ++i) {
      const bool is_sharer = shares_device_ && i < 2;
      world_.workers.push_back(
          &workers_.emplace_back(world_, i, is_sharer ? 0 : i, is_sharer ? 2 * bytes : bytes));
    }
    spare_workers_ = count - needed_workers;
    if (world_.OneIn(2)) {
      static const int kSureContexts[] = {ContextHeldBy(model, 1, kRoomyBytes),
                                          ContextHeldBy(model, 2, kTightBytes)};
      sure_context_ = kSureContexts[needed_workers - 1];
      plan_ = {.concurrency = static_cast<int>(world_.Between(1, 4))};
      ++tally_.automatic_contexts;
    }
    // Only the roomy workers have memory for the drafter, and only at the fixed context.
    const bool has_drafter = needed_workers == 1 && plan_.context;
    plan_.speculation = has_drafter ? Speculation::kDraft : Speculation::kNgram;
    if (has_drafter || seed % 5 < 2) plan_.draft_tokens = 3;
    const std::vector<int> splits[] = {{}, {1, 1}, {2}, {2, 1}, {1, 1, 1}};
    StartCoordinator(splits[world_.Between(0, count > 2 ? 4 : 2)], count);
    is_harmless_ = world_.OneIn(6);
    has_poison_request_ = world_.OneIn(6);
    has_bad_device_ = seed % 4 == 0 && !is_harmless_ && spare_workers_ > 0;
  }

  absl::Status Run() {
    while (!world_.coordinator->Readiness().ok()) RETURN_IF_ERROR(Round());
    const Ms start = world_.now;
    for (int i = static_cast<int>(world_.Between(1, 6)); i > 0; --i) {
      fault_times_.insert(start + world_.Between(0, kFaultsEndMs));
    }
    for (int i = static_cast<int>(world_.Between(2, 6)); i > 0; --i) AddClient(start);
    if (has_poison_request_) {
      Client& client = clients_.front();
      client.prompt = {world_.OneIn(2) ? kKillsInPrompt : kKillsInDecode};
      client.max_tokens = 30;
      client.cancels_at = kForever;
    }
    while (!IsSettled()) RETURN_IF_ERROR(Round());

    const v1::GetStatusResponse status = world_.coordinator->Describe();
    tally_.recoveries += status.recoveries();
    tally_.lowered_concurrencies += has_lowered_concurrency_;
    tally_.accepted_drafts += status.activity().accepted_tokens();
    tally_.bad_devices += has_bad_device_;
    tally_.loads += world_.loads;
    tally_.kept_shards += world_.kept_shards;
    tally_.simulated_ms += world_.now;
    if (is_harmless_ && !has_poison_request_ && status.recoveries() > 0) {
      return Internal("it took something slow for something broken");
    }
    if (status.activity().used_kv_pages() > 0) return Internal("pages leaked");
    for (const v1::Worker& worker : status.workers()) {
      const Worker& own = workers_[worker.pid() % kMostWorkers];
      if (worker.state() == v1::WORKER_STATE_READY && own.is_joined() &&
          own.shard_bytes() != worker.planned_bytes()) {
        return Internal("worker {} does not hold what the plan says", worker.pid() % kMostWorkers);
      }
    }
    return absl::OkStatus();
  }

 private:
  void StartCoordinator(std::vector<int> stage_widths, int wait_for) {
    plan_.stage_widths = std::move(stage_widths);
    const CoordinatorOptions options{
        .plan = plan_, .wait_for = wait_for, .roster_is_complete = false, .search = RememberedPlan};
    planner_.Clear();
    world_.coordinator = std::make_unique<Coordinator>(
        model_, options, [this] { return absl::FromUnixMillis(world_.now); },
        [this](PlanQuery query) { planner_.Ask(std::move(query), world_); });
  }

  // Prompts share prefixes, and together they need more pages than there are.
  void AddClient(Ms start) {
    Client& client = clients_.emplace_back();
    client.submits_at = start + world_.Between(0, kFaultsEndMs);
    const int longest_prompt = !plan_.context && world_.OneIn(2) ? sure_context_ : 80;
    client.prompt.assign(world_.Between(1, longest_prompt),
                         static_cast<int32_t>(world_.Between(0, 2)));
    client.max_tokens = static_cast<int>(world_.Between(1, 40));
    if (world_.OneIn(8)) client.cancels_at = client.submits_at + world_.Between(0, 5000);
  }

  absl::Status Round() {
    const Ms now = world_.now += kRoundMs;
    while (!fault_times_.empty() && *fault_times_.begin() <= now) {
      fault_times_.erase(fault_times_.begin());
      Inject();
    }
    const int64_t first = world_.Between(0, std::ssize(workers_) - 1);
    for (size_t i = 0; i < workers_.size(); ++i) workers_[(first + i) % workers_.size()].Act();
    if (world_.CoordinatorRuns()) planner_.Act(world_);
    if (world_.CoordinatorRuns() && now % kTickMs == 0) {
      world_.coordinator->Tick();
      for (Client& client : clients_) world_.verdict.Update(Serve(client));
      world_.verdict.Update(CheckNotStuck());
      if (plan_.concurrency > 1 && now % 2000 == 0 && world_.coordinator->Readiness().ok()) {
        has_lowered_concurrency_ |=
            world_.coordinator->assignment()->plan.options.concurrency < plan_.concurrency;
      }
    }
    if (now > kMustSettleMs) {
      return Internal("it never settled: {}", world_.coordinator->Describe().detail());
    }
    return world_.verdict;
  }

  // A device that crashes in every step can be told from a poison request only if another can take
  // its place. So there is one at most, it has a spare, and no restart makes the coordinator forget
  // that spare while it is away.
  Fault NextFault() {
    if (has_bad_device_ && !std::exchange(has_had_fault_, true)) return kBadDevice;
    const Fault end = is_harmless_ ? kKill : has_bad_device_ ? kCoordinatorRestart : kBadDevice;
    return static_cast<Fault>(world_.Between(0, end - 1));
  }

  void Inject() {
    const Fault fault = NextFault();
    const int index = static_cast<int>(world_.Between(0, std::ssize(workers_) - 1));
    Worker& worker = workers_[index];
    const Ms now = world_.now;
    // A fault may last for ever while the rest hold the model.
    const bool pins_shared_memory =
        shares_device_ && index < 2 && (fault == kFreeze || fault == kPartition);
    const bool lasts = fault == kBadDevice || (fault >= kKill && !pins_shared_memory &&
                                               spare_workers_ > 0 && world_.OneIn(3));
    spare_workers_ -= lasts;
    const Ms until = lasts ? kForever : now + world_.Between(100, 15'000);
    LogInfo("{} ms: {} of worker {} until {}", now, kFaultNames[fault], index, until);
    ++tally_.faults;
    const auto extend = [](Ms& end, Ms to) { end = std::max(end, to); };
    // Two short silences in a row would make a long one.
    if ((fault == kHiccup || fault == kCoordinatorPause) && now < calm_at_) return;
    switch (fault) {
      case kSlowTask:
        worker.next_task_ms = world_.Between(5000, 20'000);
        break;
      case kHiccup:
        extend(worker.frozen_until, now + world_.Between(0, 1500));
        calm_at_ = worker.frozen_until + 2 * kLongestDelayMs;
        break;
      case kCoordinatorPause:
        world_.coordinator_stopped_until = now + world_.Between(0, 7000);
        calm_at_ = world_.coordinator_stopped_until + 2 * kLongestDelayMs;
        break;
      case kKill:
        worker.Kill(until);
        break;
      case kFreeze:
        extend(worker.frozen_until, until);
        break;
      case kPartition:
        extend(worker.partitioned_until, until);
        break;
      case kCut:
        extend(world_.CutUntil(index, (index + 1) % static_cast<int>(workers_.size())), until);
        ++stalling_faults_;
        break;
      case kHang:
        worker.hangs_in_next_step = true;
        ++stalling_faults_;
        break;
      case kBadLoad:
        extend(worker.fails_loads_until, until);
        break;
      case kDrain:
        worker.AskToLeave(until);
        break;
      case kBadDevice:
        worker.crashes_until = until;
        break;
      case kCoordinatorRestart:
        for (Worker& any : workers_) any.LoseCoordinator();
        StartCoordinator({}, 1);
        for (Client& client : clients_) client.mailbox.reset();
    }
  }

  absl::Status Serve(Client& client) {
    Coordinator& coordinator = *world_.coordinator;
    if (client.is_done || world_.now < client.submits_at) return absl::OkStatus();
    if (!client.mailbox) {
      if (coordinator.replica().context() == 0) return absl::OkStatus();  // It has not served yet.
      // As long as is accepted now, and no longer than the fewest workers that remain can hold.
      const int room = std::min(coordinator.replica().context(), sure_context_);
      client.max_tokens = std::min(client.max_tokens, room - 1);
      client.prompt.resize(std::min<size_t>(client.prompt.size(), room - client.max_tokens));
      client.tokens.clear();
      Job job{.prompt = client.prompt, .max_tokens = client.max_tokens};
      if (client.max_tokens % 2 == 1) {  // It predicts its answer, but for one token in ten.
        job.prediction = PageOracle::Continue(client.prompt, client.max_tokens);
        for (int32_t& token : job.prediction) token += token % 10 == 0 ? 1 : 0;
      }
      ASSIGN_OR_RETURN(client.mailbox, coordinator.replica().Submit(std::move(job)));
    }
    if (world_.now >= client.cancels_at) {
      coordinator.replica().Cancel(*client.mailbox);
      client.is_done = true;
    }
    // This thread is the only one, and Collect would sleep on the real clock.
    if (client.mailbox->sampled.empty() && client.mailbox->error.ok()) return absl::OkStatus();
    const auto collected = coordinator.replica().Collect(*client.mailbox, absl::ZeroDuration());
    if (!collected.ok()) {
      client.is_done = true;
      return Excuse(client, collected.status());
    }
    for (const SampledToken& sampled : *collected) client.tokens.push_back(sampled.token);
    if (collected->back().end == SampledToken::kNone) return absl::OkStatus();
    client.is_done = true;
    ++tally_.answers;
    if (client.is_poison()) return Internal("a request that kills workers was never failed");
    if (client.tokens == PageOracle::Continue(client.prompt, client.max_tokens)) {
      return absl::OkStatus();
    }
    return Internal("a token was lost, repeated or changed");
  }

  absl::Status Excuse(const Client& client, const absl::Status& error) {
    if (!client.is_poison() || !absl::StrContains(error.message(), "times in a row")) {
      return WithContext(error, "a request was lost");
    }
    ++tally_.poison_requests;
    return absl::OkStatus();
  }

  absl::Status CheckNotStuck() {
    const Coordinator& coordinator = *world_.coordinator;
    if (coordinator.idle() || !coordinator.Readiness().ok()) last_excuse_ = world_.now;
    if (planner_.is_busy() && coordinator.replica().context() < sure_context_) {
      last_excuse_ = world_.now;  // A request may be waiting for the plan.
    }
    last_excuse_ = std::max({last_excuse_, world_.last_work, world_.coordinator_stopped_until});
    const auto is_within_limit = [this](int64_t doublings) {
      const Ms stall_ms = Ms{5000} << doublings;
      return world_.now - last_excuse_ <= stall_ms + 3 * kLongestDelayMs ||
             world_.now - world_.last_news_of_work <= stall_ms + kTickMs;
    };
    // Each stall doubles the limit for the next. Short silences in a row can add up to one too.
    if (is_within_limit(std::max(stalling_faults_ - 1, 0)) || is_within_limit(StallsSoFar())) {
      return absl::OkStatus();
    }
    return Internal("it calls itself ready, and nothing has been computed for {} ms",
                    world_.now - last_excuse_);
  }

  int64_t StallsSoFar() const {
    const v1::GetStatusResponse status = world_.coordinator->Describe();
    return std::ranges::count_if(status.events(), [](const v1::ClusterEvent& event) {
      return event.text().starts_with("no worker has made progress");
    });
  }

  // With time for the last steps to come back.
  bool IsSettled() {
    if (!fault_times_.empty() || !std::ranges::all_of(clients_, &Client::is_done) ||
        !world_.coordinator->Readiness().ok() || world_.now < world_.coordinator_stopped_until) {
      unsettled_at_ = world_.now;
    }
    return world_.now - std::max(unsettled_at_, world_.last_work) > 2 * kLongestDelayMs &&
           world_.now % 1000 == 0 &&
           world_.coordinator->Describe().activity().running_sequences() == 0;
  }

  const Model& model_;
  std::deque<Worker> workers_;  // Their streams outlive the coordinator.
  World world_;
  SlowPlanner planner_;
  Tally& tally_;
  std::vector<Client> clients_;
  std::multiset<Ms> fault_times_;
  int spare_workers_ = 0;
  bool shares_device_ = false;  // The first two workers do.
  bool is_harmless_ = false;
  bool has_poison_request_ = false;
  bool has_bad_device_ = false;
  bool has_had_fault_ = false;
  PlanOptions plan_{.context = kContext};
  int sure_context_ = kContext;
  bool has_lowered_concurrency_ = false;
  int stalling_faults_ = 0;
  Ms calm_at_ = 0;
  Ms last_excuse_ = 0;
  Ms unsettled_at_ = 0;
};

int Simulate(uint64_t first_seed, uint64_t count) {
  SetLogLevel(count == 1 ? LogLevel::kInfo : LogLevel::kError);
  const Model model = FakeModelWithDrafter();
  Tally tally;
  int failures = 0;
  for (uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
    Tally again = tally;
    absl::Status verdict = Schedule(model, seed, tally).Run();
    if (verdict.ok() && count > 1 && seed - first_seed < kSeedsReplayed) {
      verdict = Schedule(model, seed, again).Run();
      if (again != tally) verdict = Internal("it ran differently the second time");
    }
    if (verdict.ok() || ++failures > 10) continue;
    fmt::print("{}; replay it with: recovery_simulation {} 1\n", Message(verdict), seed);
  }
  fmt::print(
      "{} of {} schedules failed. {} faults, {} recoveries and {} answers in {} simulated hours; "
      "{} shards loaded and {} kept; {} automatic contexts, and {} schedules with a lowered "
      "concurrency; {} bad devices; {} poison requests failed; {} drafts accepted\n",
      failures, count, tally.faults, tally.recoveries, tally.answers,
      tally.simulated_ms / 3'600'000, tally.loads, tally.kept_shards, tally.automatic_contexts,
      tally.lowered_concurrencies, tally.bad_devices, tally.poison_requests, tally.accepted_drafts);
  return failures > 0 || (count >= 100 && tally.accepted_drafts == 0);
}

}  // namespace
}  // namespace plimsoll::simulation

int main(int argc, char** argv) {
  uint64_t first_seed = 0;
  uint64_t count = 0;
  if (argc != 3 || !absl::SimpleAtoi(argv[1], &first_seed) || !absl::SimpleAtoi(argv[2], &count)) {
    fmt::print(stderr, "usage: recovery_simulation FIRST_SEED COUNT\n");
    return 2;
  }
  return plimsoll::simulation::Simulate(first_seed, count);
}
