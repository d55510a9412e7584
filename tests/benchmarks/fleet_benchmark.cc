// The coordinator at scale, with workers that only answer.
//
//   fleet_benchmark planning   8 models onto 1,024 cards, beside a model that is streaming
//   fleet_benchmark replicas   its own time for a step, a request and a tick, with 1 and 64
//   replicas
#include <thread>

#include "base/clock.h"
#include "base/log.h"
#include "coordinator/core/planner_threads.h"
#include "tests/coordinator/fake_workers.h"
#include "tests/support/model_specs.h"

namespace plimsoll {
namespace {

template <typename Work>
absl::Duration TimeOf(const Work& work) {
  const absl::Time start = MonotonicNow();
  work();
  return MonotonicNow() - start;
}

std::vector<ModelToDeploy> EightModels() {
  std::vector<ModelToDeploy> models;
  for (int i = 0; i < 8; ++i) {
    constexpr const char* kShapes[] = {"llama-3.1-405b", "llama-3.1-70b", "qwen2-72b",
                                       "llama-3.1-8b"};
    Model model{.spec = SpecOf(ShapeNamed(kShapes[i / 2]), i % 2 == 0 ? "Q4_K_M" : "Q8_0")};
    model.fingerprint = model.spec.name = fmt::format("{} {}", kShapes[i / 2], i);
    models.push_back(
        {std::make_shared<const Model>(std::move(model)),
         {.plan = {.objective = Objective::kThroughput, .replicas = std::nullopt}, .wait_for = 0}});
  }
  return models;
}

int MeasurePlanning() {
  std::deque<FakeWorker> workers;
  std::optional<PlannerThreads> planner;
  Coordinator coordinator(
      MonotonicNow, [&](PlanQuery query) { planner->Ask(std::move(query)); }, nullptr,
      [&](AllotmentQuery query) { planner->Ask(std::move(query)); });
  planner.emplace([&](PlanAnswer answer) { coordinator.OnPlanned(std::move(answer)); },
                  [&](AllotmentAnswer answer) { coordinator.OnAllotted(std::move(answer)); });
  for (int i = 0; i < kMaxDevices; ++i) {
    FakeWorker& worker =
        workers.emplace_back(coordinator, fmt::format("host{:03}", i / 8), 79 * kGiB);
    worker.hello.set_memory_id(std::to_string(i));
    v1::DeviceReport& device = *worker.hello.mutable_device();
    device.set_id(fmt::format("cuda:{}", i % 8));
    device.set_name("NVIDIA H100 80GB HBM3");
    device.set_compute_capability(90);
  }
  const absl::Duration joining = TimeOf([&] {
    for (FakeWorker& worker : workers) worker.Join().IgnoreError();
  });
  FakeWorker* streamer = nullptr;  // Another thread's, once it is set.
  const auto serve = [&](const std::vector<std::shared_ptr<ModelHandle>>& models) {
    const auto is_decided = [](const auto& one) { return one->outcome().has_value(); };
    for (int round = 0; !std::ranges::all_of(models, is_decided); ++round) {
      for (FakeWorker& worker : workers) {
        if (round % 10 == 0) worker.Beat();
        while (&worker != streamer && worker.Work()) continue;
      }
      coordinator.Tick();
      absl::SleepFor(absl::Milliseconds(50));
    }
  };
  const auto streamed = coordinator.AddModels(
      {{std::make_shared<const Model>(FakeModel()),
        {.plan = {.context = 64, .stage_widths = {1}}, .is_optional = true}}})[0];
  serve({streamed});
  streamer = &*std::ranges::find_if(workers, [](const auto& one) { return one.load.has_value(); });

  absl::Duration longest_gap;
  int64_t steps = 0;
  std::jthread stream([&](const std::stop_token& stop) {
    for (absl::Time last = MonotonicNow(); !stop.stop_requested(); ++steps) {
      if (!streamer->Work()) streamed->Submit({.prompt = {1}, .max_tokens = 60}).IgnoreError();
      absl::SleepFor(absl::Milliseconds(1));
      const absl::Time now = MonotonicNow();
      longest_gap = std::max(longest_gap, now - std::exchange(last, now));
    }
  });
  const absl::Time start = MonotonicNow();
  const auto handles = coordinator.AddModels(EightModels());
  serve(handles);
  const absl::Duration taken = MonotonicNow() - start;
  stream = {};
  planner.reset();
  for (const auto& handle : handles) {
    const v1::ModelStatus model = handle->Describe();
    fmt::print("{}: {}\n", model.name(), model.detail());
  }
  const auto at_work =
      std::ranges::count_if(workers, [](const auto& one) { return one.load.has_value(); });
  fmt::print("{} devices joined in {:.2f} s; 8 models served on {} of them after {:.2f} s\n",
             workers.size(), absl::ToDoubleSeconds(joining), at_work - 1,
             absl::ToDoubleSeconds(taken));
  fmt::print("the stream's longest gap in {} steps of 1 ms: {:.0f} ms\n", steps,
             absl::ToDoubleMilliseconds(longest_gap));
  fmt::print("a status report: {:.1f} ms\n",
             absl::ToDoubleMilliseconds(TimeOf([&] { coordinator.Describe(); })));
  return std::ranges::all_of(handles, [](const auto& one) { return one->outcome()->ok(); }) ? 0 : 1;
}

// Its steps are answered here, so that no oracle's time is counted.
class StepKeeper : public FakeWorker {
 public:
  using FakeWorker::FakeWorker;

  void Send(std::shared_ptr<const v1::CoordinatorMessage> message) override {
    if (!message->has_step()) return FakeWorker::Send(std::move(message));
    waiting.push_back(std::move(message));
  }

  v1::WorkerMessage ReplyToOldest() {
    v1::WorkerMessage reply;
    *reply.mutable_epoch() = waiting.front()->epoch();
    reply.mutable_step_done()->set_number(waiting.front()->step().number());
    for (const v1::Step::Run& run : waiting.front()->step().runs()) {
      if (run.samples() > 0) reply.mutable_step_done()->add_samples()->set_token(run.slot());
    }
    waiting.pop_front();
    return reply;
  }

  std::deque<std::shared_ptr<const v1::CoordinatorMessage>> waiting;
};

void MeasureReplicas(int replicas) {
  constexpr int kSequencesEach = 16;
  constexpr int kSteps = 200;
  std::deque<StepKeeper> workers;
  FakeCluster cluster({.plan = {.context = 1024,
                                .concurrency = kSequencesEach,
                                .speculation = Speculation::kNone,
                                .replicas = replicas},
                       .wait_for = replicas});
  Coordinator& coordinator = cluster.coordinator;
  for (int i = 0; i < replicas; ++i) {
    workers.emplace_back(coordinator, fmt::format("host{}", i), 64 * kGiB).Join().IgnoreError();
  }
  for (StepKeeper& worker : workers) {
    while (worker.Work()) continue;
  }
  const int requests = replicas * kSequencesEach;
  const absl::Duration submitting = TimeOf([&] {
    for (int i = 0; i < requests; ++i) {
      coordinator.replica().Submit({.prompt = std::vector(64, i), .max_tokens = 250}).IgnoreError();
    }
  });
  absl::Duration stepping;
  for (int step = 0; step < kSteps; ++step) {
    for (StepKeeper& worker : workers) {
      const v1::WorkerMessage reply = worker.ReplyToOldest();
      stepping += TimeOf([&] { coordinator.Receive(worker.id, reply); });
    }
  }
  fmt::print(
      "{} replicas of {} sequences: {:.1f} us a step, {:.1f} us a request, {:.0f} us a tick, "
      "{:.0f} us a status report\n",
      replicas, kSequencesEach, absl::ToDoubleMicroseconds(stepping) / (kSteps * replicas),
      absl::ToDoubleMicroseconds(submitting) / requests,
      absl::ToDoubleMicroseconds(TimeOf([&] { coordinator.Tick(); })),
      absl::ToDoubleMicroseconds(TimeOf([&] { coordinator.Describe(); })));
}

}  // namespace
}  // namespace plimsoll

int main(int argc, char** argv) {
  plimsoll::SetLogLevel(plimsoll::LogLevel::kWarning);
  const std::string_view what = argc == 2 ? argv[1] : "";
  if (what == "planning") return plimsoll::MeasurePlanning();
  if (what != "replicas") {
    fmt::print(stderr, "usage: fleet_benchmark planning|replicas\n");
    return 2;
  }
  for (const int replicas : {1, 64}) plimsoll::MeasureReplicas(replicas);
  return 0;
}
