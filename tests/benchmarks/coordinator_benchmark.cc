// The coordinator's own time for one decode step: from a worker's serialised reply, through the
// scheduler and every request's mailbox, to the next step serialised.
#include <chrono>

#include "base/log.h"
#include "benchmark/benchmark.h"
#include "tests/coordinator/fake_workers.h"

namespace plimsoll {
namespace {

// Once loaded, it only keeps the steps that it is sent.
class StepSink : public FakeWorker {
 public:
  using FakeWorker::FakeWorker;

  void Send(std::shared_ptr<const v1::CoordinatorMessage> message) override {
    if (!message->has_step()) return FakeWorker::Send(std::move(message));
    benchmark::DoNotOptimize(message->SerializeAsString());
    steps.push_back(std::move(message));
  }

  std::string ReplyToOldest() {
    v1::WorkerMessage reply;
    *reply.mutable_epoch() = steps.front()->epoch();
    reply.mutable_step_done()->set_number(steps.front()->step().number());
    for (const v1::Step::Run& run : steps.front()->step().runs()) {
      if (run.samples() > 0) reply.mutable_step_done()->add_samples()->set_token(run.slot());
    }
    steps.pop_front();
    return reply.SerializeAsString();
  }

  std::deque<std::shared_ptr<const v1::CoordinatorMessage>> steps;
};

void DecodeStep(benchmark::State& state) {
  SetLogLevel(LogLevel::kError);
  const int sequences = static_cast<int>(state.range(0));
  FakeCluster cluster({.plan = {.context = 2048, .concurrency = sequences}});
  Coordinator& coordinator = cluster.coordinator;
  StepSink worker(coordinator, "host", 64 * kGiB);
  worker.Join().IgnoreError();
  while (worker.Work()) continue;
  std::vector<std::shared_ptr<Mailbox>> mailboxes;
  for (int32_t i = 0; i < sequences; ++i) {
    mailboxes.push_back(coordinator.replica().Submit({.prompt = {i}, .max_tokens = 2047}).value());
  }
  for (auto _ : state) {
    const std::string bytes = worker.ReplyToOldest();
    const auto start = std::chrono::steady_clock::now();
    v1::WorkerMessage reply;
    reply.ParseFromString(bytes);
    coordinator.Receive(worker.id, reply);
    state.SetIterationTime(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    for (const auto& mailbox : mailboxes)
      coordinator.replica().Collect(*mailbox, absl::ZeroDuration()).IgnoreError();
  }
}
BENCHMARK(DecodeStep)
    ->Arg(1)
    ->Arg(16)
    ->Arg(64)
    ->Iterations(2000)
    ->UseManualTime()
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace plimsoll

BENCHMARK_MAIN();
