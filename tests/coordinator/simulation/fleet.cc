// As main.cc, for several models and their replicas on shared devices, with loads and unloads.
//
//   fleet_simulation FIRST_SEED COUNT
//
// With a COUNT of 1 it prints the faults and the coordinator's log.
#include <deque>

#include "absl/strings/numbers.h"
#include "base/log.h"
#include "base/status.h"
#include "tests/coordinator/fake_workers.h"
#include "tests/coordinator/simulation/slow_planner.h"
#include "tests/coordinator/simulation/worker.h"

namespace plimsoll::simulation {
namespace {

constexpr Ms kFleetTickMs = 250;
constexpr Ms kEventsEndMs = 20'000;  // After the models first serve.
constexpr Ms kFleetMustSettleMs = 280'000;
constexpr int64_t kSharedDeviceBytes = 24 * kMiB;  // Holds every model at once.
constexpr int64_t kHalfDeviceBytes = 3 * kMiB;     // Two hold one replica.

enum FleetEvent {
  kLoadOrUnload,  // This and the next are no faults.
  kRestart,
  kKillProcess,
  kKillDevice,
  kFreezeDevice,
  kPartitionDevice,
  kDrainDevice,
  kHangProcess,
};
constexpr const char* kFleetEventNames[] = {"load or unload", "restart", "kill a process",
                                            "kill a device",  "freeze",  "partition",
                                            "drain",          "hang"};

struct FleetTally {
  int64_t events = 0;
  int64_t answers = 0;
  int64_t moved_requests = 0;
  int64_t loads_and_unloads = 0;
  int64_t calm_restarts = 0;  // In which no shard may be read.
  int64_t processes_added = 0;

  bool operator==(const FleetTally&) const = default;
};

struct Served {
  ModelToDeploy order;
  bool is_wanted = true;
  std::shared_ptr<ModelHandle> handle;  // Null while the coordinator does not have it.
};

struct FleetClient {
  Ms submits_at = 0;
  Served* served = nullptr;
  std::vector<int32_t> prompt;
  int max_tokens = 0;
  int choices = 1;
  std::shared_ptr<ModelHandle> handle;
  std::shared_ptr<Mailbox> mailbox;
  std::vector<std::vector<int32_t>> tokens;  // [choices]
  bool is_done = false;
};

class FleetSchedule {
 public:
  FleetSchedule(uint64_t seed, FleetTally& tally) : world_(seed), planner_(seed), tally_(tally) {
    // Either the first model fills the devices with two pipelines, or four models share them.
    const bool is_tight = world_.OneIn(4);
    devices_ = is_tight ? kMostWorkers : static_cast<int>(world_.Between(2, kMostWorkers));
    for (int i = 0; i < devices_; ++i) {
      world_.workers.push_back(
          &workers_.emplace_back(world_, i, i, is_tight ? kHalfDeviceBytes : kSharedDeviceBytes));
    }
    world_.add_process = [this](const Worker& sibling) {
      world_.workers.push_back(&workers_.emplace_back(sibling, static_cast<int>(workers_.size())));
      ++tally_.processes_added;
    };
    AddModel("twice", 2);
    if (!is_tight) {
      AddModel("once", 1);
      AddModel("on demand", 1).order.options.idle_timeout = absl::Seconds(world_.Between(1, 10));
      AddModel("visitor", static_cast<int>(world_.Between(1, 2))).is_wanted = false;
    }
    has_faults_ = !world_.OneIn(3);
    may_lose_device_ = devices_ > 2 && world_.OneIn(3);
    StartCoordinator();
  }

  absl::Status Run() {
    while (!IsWhole()) RETURN_IF_ERROR(Round());
    const Ms start = world_.now;
    for (int64_t i = world_.Between(2, 8); i > 0; --i) {
      event_times_.insert(start + world_.Between(0, kEventsEndMs));
    }
    for (int64_t i = world_.Between(4, 12); i > 0; --i) {
      clients_.push_back(
          {.submits_at = start + world_.Between(0, kEventsEndMs),
           .served = &models_[world_.OneIn(2) ? 0 : world_.Between(0, std::ssize(models_) - 1)],
           .prompt = std::vector(world_.Between(1, 80), static_cast<int32_t>(world_.Between(0, 2))),
           .max_tokens = static_cast<int>(world_.Between(1, 40)),
           .choices = world_.OneIn(4) ? 2 : 1});
    }
    RETURN_IF_ERROR(Settle());
    const v1::GetStatusResponse status = world_.coordinator->Describe();
    for (const v1::ModelStatus& model : status.models())
      tally_.moved_requests += model.moved_requests();
    if (status.activity().used_kv_pages() > 0) return Internal("pages leaked");
    if (!has_faults_ && status.recoveries() > 0) return Internal("a load disturbed another model");
    if (has_faults_) return absl::OkStatus();

    const int loads = world_.loads;
    Restart();
    RETURN_IF_ERROR(Settle());
    ++tally_.calm_restarts;
    return world_.loads == loads ? absl::OkStatus() : Internal("a restart read a shard again");
  }

 private:
  Served& AddModel(const std::string& name, int replicas) {
    Model model = FakeModelWithDrafter();
    model.spec.name = model.fingerprint = name;
    return models_.emplace_back(
        Served{{std::make_shared<const Model>(std::move(model)),
                {.plan = {.context = 128, .speculation = Speculation::kNgram, .replicas = replicas},
                 .wait_for = devices_,
                 .roster_is_complete = false,
                 .search = RememberedPlan,
                 .is_optional = true}}});
  }

  void StartCoordinator() {
    planner_.Clear();
    allotment_.reset();
    world_.coordinator = std::make_unique<Coordinator>(
        [this] { return absl::FromUnixMillis(world_.now); },
        [this](PlanQuery query) { planner_.Ask(std::move(query), world_); }, nullptr,
        [this](AllotmentQuery query) {
          allotment_.emplace(world_.now + world_.Between(0, 1000), std::move(query));
        });
    std::vector<ModelToDeploy> orders;
    for (const Served& served : models_) {
      if (served.is_wanted) orders.push_back(served.order);
    }
    const auto handles = world_.coordinator->AddModels(orders);
    auto next = handles.begin();
    for (Served& served : models_) served.handle = served.is_wanted ? *next++ : nullptr;
  }

  void Restart() {
    for (Worker& worker : workers_) worker.LoseCoordinator();
    for (FleetClient& client : clients_) client.mailbox.reset();
    // A shard that is being read is lost with its epoch, and until then nobody knows of it.
    world_.may_overfill |= !WhatIsAmiss().empty();
    const int lasting = devices_ - lost_devices_ - (has_faults_ && may_lose_device_ ? 1 : 0);
    for (Served& served : models_) served.order.options.wait_for = lasting;
    StartCoordinator();
  }

  absl::Status Round() {
    const Ms now = world_.now += kRoundMs;
    while (!event_times_.empty() && *event_times_.begin() <= now) {
      event_times_.erase(event_times_.begin());
      Inject();
    }
    const size_t count = workers_.size();
    const size_t first = world_.Between(0, static_cast<int64_t>(count) - 1);
    for (size_t i = 0; i < count; ++i) workers_[(first + i) % count].Act();
    planner_.Act(world_);
    if (allotment_ && allotment_->first <= now) {
      world_.coordinator->OnAllotted(std::exchange(allotment_, std::nullopt)->second.Answer());
    }
    if (now % kFleetTickMs == 0) {
      world_.coordinator->Tick();
      for (Served& served : models_) {
        if (served.handle && served.handle->is_gone()) served.handle.reset();
        if (!served.handle && served.is_wanted) {
          served.order.options.wait_for = 0;
          served.handle = world_.coordinator->AddModels({served.order}).front();
        }
      }
      for (FleetClient& client : clients_) world_.verdict.Update(Serve(client));
      world_.verdict.Update(world_.coordinator->fatal());
    }
    if (now > kFleetMustSettleMs) return Internal("it never settled: {}", WhatIsAmiss());
    return world_.verdict;
  }

  void Inject() {
    const FleetEvent last = has_faults_ ? kHangProcess : kRestart;
    const auto event =
        world_.OneIn(3) ? kLoadOrUnload : static_cast<FleetEvent>(world_.Between(0, last));
    Worker& worker = workers_[world_.Between(0, std::ssize(workers_) - 1)];
    const bool lasts = event == kKillDevice && std::exchange(may_lose_device_, false);
    const Ms until = lasts ? kForever : world_.now + world_.Between(100, 15'000);
    LogInfo("{} ms: {} on device {} until {}", world_.now, kFleetEventNames[event], worker.device(),
            until);
    ++tally_.events;
    lost_devices_ += lasts ? 1 : 0;
    world_.may_overfill |= event > kRestart;
    if (event == kRestart) return Restart();
    if (event == kLoadOrUnload) return LoadOrUnload();
    if (event == kKillProcess) worker.Kill(world_.now + 500);
    if (event == kHangProcess) worker.hangs_in_next_step = true;
    for (Worker& any : workers_) {
      if (any.device() != worker.device()) continue;
      if (event == kKillDevice) any.Kill(until);
      if (event == kFreezeDevice) any.frozen_until = std::max(any.frozen_until, until);
      if (event == kPartitionDevice) any.partitioned_until = std::max(any.partitioned_until, until);
      if (event == kDrainDevice) any.AskToLeave(until);
    }
  }

  void LoadOrUnload() {
    if (models_.size() == 1) return;
    Served& visitor = models_.back();
    visitor.is_wanted = !visitor.is_wanted;
    if (!visitor.is_wanted && visitor.handle) visitor.handle->Unload();
    ++tally_.loads_and_unloads;
  }

  absl::Status Serve(FleetClient& client) {
    if (client.is_done || world_.now < client.submits_at) return absl::OkStatus();
    const bool is_visitors = models_.size() > 1 && client.served == &models_.back();
    if (!client.mailbox) {
      client.is_done = !client.served->is_wanted;
      client.handle = client.served->handle;
      if (client.is_done || !client.handle || client.handle->context() == 0)
        return absl::OkStatus();
      client.tokens.assign(client.choices, {});
      auto submitted = client.handle->Submit(
          {.prompt = client.prompt, .choices = client.choices, .max_tokens = client.max_tokens});
      if (!submitted.ok() && is_visitors) return absl::OkStatus();  // It is on its way out.
      ASSIGN_OR_RETURN(client.mailbox, std::move(submitted));
    }
    const auto collected = client.handle->Collect(*client.mailbox, absl::ZeroDuration());
    if (!collected.ok()) {
      client.is_done = true;
      const bool is_excused =
          is_visitors && has_faults_ && Message(collected.status()).ends_with("unloaded");
      return is_excused ? absl::OkStatus() : WithContext(collected.status(), "a request was lost");
    }
    for (const SampledToken& sampled : *collected)
      client.tokens[sampled.choice].push_back(sampled.token);
    const auto is_whole = [&](const auto& tokens) {
      return std::ssize(tokens) >= client.max_tokens;
    };
    if (!std::ranges::all_of(client.tokens, is_whole)) return absl::OkStatus();
    client.is_done = true;
    ++tally_.answers;
    const std::vector<int32_t> expected = PageOracle::Continue(client.prompt, client.max_tokens);
    if (std::ranges::count(client.tokens, expected) == client.choices) return absl::OkStatus();
    return Internal("a token was lost, repeated or changed");
  }

  // Empty if every replica that there are devices for serves, and nothing else takes a process or
  // memory.
  std::string WhatIsAmiss() const {
    const v1::GetStatusResponse status = world_.coordinator->Describe();
    const int possible = models_.size() == 1 ? (devices_ - lost_devices_) / 2 : 2;
    for (const v1::ModelStatus& model : status.models()) {
      const auto serving =
          std::ranges::count(model.replicas(), v1::STATE_SERVING, &v1::ReplicaStatus::state);
      const bool is_awake = model.on_demand() && model.state() != v1::STATE_ASLEEP;
      if (is_awake || model.state() == v1::STATE_STOPPING ||
          serving < std::min(model.wanted_replicas(), possible)) {
        return fmt::format("{}: {}", model.name(), model.detail());
      }
    }
    for (int device = 0; device < devices_; ++device) {
      int64_t processes = 0;
      int64_t at_work = 0;
      int64_t unplanned_bytes = 0;
      for (const Worker& worker : workers_) {
        if (worker.device() != device || !worker.is_joined()) continue;
        ++processes;
        unplanned_bytes += worker.shard_bytes();
      }
      for (const v1::Worker& worker : status.workers()) {
        if (worker.host() != fmt::format("host{}", device)) continue;
        at_work += worker.has_replica() ? 1 : 0;
        unplanned_bytes -= worker.planned_bytes();
      }
      if (processes > std::max<int64_t>(at_work, 1))
        return fmt::format("host{} has idle processes", device);
      if (unplanned_bytes != 0 && lost_devices_ == 0) {
        return fmt::format("host{} does not hold what the plans say", device);
      }
    }
    return "";
  }

  bool IsWhole() const { return world_.now % 1000 == 0 && WhatIsAmiss().empty(); }

  absl::Status Settle() {
    const auto is_changing = [](const Served& served) {
      return served.is_wanted != (served.handle != nullptr);
    };
    do {
      RETURN_IF_ERROR(Round());
    } while (!event_times_.empty() || !std::ranges::all_of(clients_, &FleetClient::is_done) ||
             std::ranges::any_of(models_, is_changing) ||
             world_.now - world_.last_work < 2 * kLongestDelayMs || !IsWhole() ||
             world_.coordinator->Describe().activity().running_sequences() > 0);
    return absl::OkStatus();
  }

  std::deque<Worker> workers_;  // Their streams outlive the coordinator.
  World world_;
  SlowPlanner planner_;
  FleetTally& tally_;
  std::optional<std::pair<Ms, AllotmentQuery>> allotment_;  // With when it is due.
  std::deque<Served> models_;
  std::vector<FleetClient> clients_;
  std::multiset<Ms> event_times_;
  int devices_ = 0;
  int lost_devices_ = 0;
  bool has_faults_ = false;
  bool may_lose_device_ = false;
};

int SimulateFleets(uint64_t first_seed, uint64_t count) {
  constexpr uint64_t kReplayed = 5;
  SetLogLevel(count == 1 ? LogLevel::kInfo : LogLevel::kError);
  FleetTally tally;
  int failures = 0;
  for (uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
    FleetTally again = tally;
    absl::Status verdict = FleetSchedule(seed, tally).Run();
    if (verdict.ok() && count > 1 && seed - first_seed < kReplayed) {
      verdict = FleetSchedule(seed, again).Run();
      if (again != tally) verdict = Internal("it ran differently the second time");
    }
    if (verdict.ok() || ++failures > 10) continue;
    fmt::print("{}; replay it with: fleet_simulation {} 1\n", Message(verdict), seed);
  }
  fmt::print(
      "{} of {} schedules failed. {} events, of which {} loads and unloads; {} answers; {} "
      "requests "
      "moved; {} processes added; {} restarts that read no shard\n",
      failures, count, tally.events, tally.loads_and_unloads, tally.answers, tally.moved_requests,
      tally.processes_added, tally.calm_restarts);
  return failures > 0 ||
         (count >= 100 && (tally.moved_requests == 0 || tally.processes_added == 0));
}

}  // namespace
}  // namespace plimsoll::simulation

int main(int argc, char** argv) {
  uint64_t first_seed = 0;
  uint64_t count = 0;
  if (argc != 3 || !absl::SimpleAtoi(argv[1], &first_seed) || !absl::SimpleAtoi(argv[2], &count)) {
    fmt::print(stderr, "usage: fleet_simulation FIRST_SEED COUNT\n");
    return 2;
  }
  return plimsoll::simulation::SimulateFleets(first_seed, count);
}
