// Runs a coordinator and its workers as threads of one process, and reports what a real cluster
// keeps to itself: whole rows of logits, and every allocation and read.
//
//   split_probe MODEL DEVICES STAGES KV_TYPE QUANTIZE CONTEXT LOGITS_FILE NEW_TOKENS
//   PROMPT_TOKEN...
//
// MODEL may be "PATH with ADAPTER", or "PATH guessing FILE", where FILE has its prediction layer or
// is empty. LOGITS_FILE then gets that layer's rows instead, each after its position and its token.
// DEVICES lists `cpu`, `cuda` and `emulated` (the CUDA kernels on the host model). LOGITS_FILE gets
// a row of floats for every token after the first; with `-` it is left out and steps are replayed
// from graphs. QUANTIZE is a type or `-`. Stdout is JSON.
#include <algorithm>
#include <cstdio>
#include <deque>
#include <fstream>
#include <thread>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/clock.h"
#include "base/half.h"
#include "base/log.h"
#include "base/status.h"
#include "coordinator/core/coordinator.h"
#include "kernels/forwarding_backend.h"
#include "model/weights/quantize.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "worker/links/gloo_communicator.h"
#include "worker/process/device.h"
#include "worker/session/session.h"

namespace plimsoll {
namespace {

// Stands in for NCCL between emulated cards, whose memory is the host's once their queue has run.
class HostLink : public Communicator {
 public:
  HostLink(Backend& card, std::unique_ptr<Communicator> link, int size)
      : card_(card), link_(std::move(link)), size_(size) {}

  absl::Status AllReduce(float* data, int64_t count) override {
    RETURN_IF_ERROR(card_.Synchronize());
    std::vector<float> scratch(size_ * count);
    link_->LendScratch(scratch.data());
    return link_->AllReduce(data, count);
  }

  absl::Status AllReduceBf16(uint16_t* data, int64_t count) override {
    RETURN_IF_ERROR(card_.Synchronize());
    std::vector<float> wide(count);
    std::transform(data, data + count, wide.begin(), Bf16ToFloat);
    RETURN_IF_ERROR(AllReduce(wide.data(), count));
    std::ranges::transform(wide, data, FloatToBf16);
    return absl::OkStatus();
  }

  absl::Status Exchange(std::span<const Transfer> transfers) override {
    RETURN_IF_ERROR(card_.Synchronize());
    return link_->Exchange(transfers);
  }

 private:
  Backend& card_;
  const std::unique_ptr<Communicator> link_;
  const int size_;
};

class Spy : public ForwardingBackend, public DeviceNetwork {
 public:
  // `host_links` is null unless the card is emulated.
  Spy(std::unique_ptr<Backend> inner, Rendezvous* host_links, std::ofstream* logits)
      : ForwardingBackend(*inner),
        inner_(std::move(inner)),
        host_links_(host_links),
        logits_(logits) {}

  DeviceNetwork* network() override { return host_links_ ? this : ForwardingBackend::network(); }

  absl::StatusOr<std::string> NewTicket() override {
    static std::atomic<int> tickets = 0;
    return std::to_string(++tickets);
  }

  absl::StatusOr<std::unique_ptr<Communicator>> Join(const std::string& ticket, int rank, int size,
                                                     std::stop_token /*give_up*/) override {
    ASSIGN_OR_RETURN(auto link, JoinGlooGroup(*host_links_, ticket, "127.0.0.1", rank, size));
    return std::make_unique<HostLink>(*this, std::move(link), size);
  }

  absl::StatusOr<DeviceBuffer> Allocate(int64_t bytes) override {
    ASSIGN_OR_RETURN(DeviceBuffer buffer, ForwardingBackend::Allocate(bytes));
    held_bytes += bytes;
    late_allocations += uploaded_bytes > 0;
    const auto free = buffer.get_deleter();
    return DeviceBuffer(buffer.release(), [this, free, bytes](std::byte* data) {
      held_bytes -= bytes;
      free(data);
    });
  }

  void UploadRows(const Matrix& matrix, int first_row, std::span<const std::byte> rows) override {
    uploaded_bytes += std::ssize(rows);
    ForwardingBackend::UploadRows(matrix, first_row, rows);
  }

  void Queue(Operation operation) override {
    ForwardingBackend::Queue(operation);
    const auto* const* sample = std::get_if<const SampleArgs*>(&operation);
    // Before any upload, this is the warm-up.
    if (sample != nullptr && logits_ != nullptr && uploaded_bytes > 0)
      WriteLogits(**sample).IgnoreError();
  }

  absl::Status WriteLogits(const SampleArgs& args) {
    std::vector<float> rows(size_t{1} * args.num_rows * args.vocab);
    RETURN_IF_ERROR(CopyOut(rows.data(), args.logits, std::span(rows).size_bytes()));
    if (watches_drafter) {
      SampleSettings settings;
      SampleResult result{};
      RETURN_IF_ERROR(CopyOut(&settings, args.settings, sizeof(settings)));
      RETURN_IF_ERROR(CopyOut(&result, args.results, sizeof(result)));
      if (settings.top_logprobs < 0) return absl::OkStatus();  // It is the model's sample.
      rows.insert(rows.begin(),
                  {static_cast<float>(settings.position), static_cast<float>(result.token)});
    }
    logits_->write(reinterpret_cast<const char*>(rows.data()), std::span(rows).size_bytes())
        .flush();
    return absl::OkStatus();
  }

  absl::Status Replay(int key, const std::function<absl::Status()>& work) override {
    return logits_ != nullptr ? work() : ForwardingBackend::Replay(key, work);
  }

  absl::Status Record(int key, const std::function<absl::Status()>& work) override {
    return logits_ != nullptr ? absl::OkStatus() : ForwardingBackend::Record(key, work);
  }

  bool watches_drafter = false;
  std::atomic<int64_t> held_bytes = 0;
  std::atomic<int64_t> uploaded_bytes = 0;
  std::atomic<int> late_allocations = 0;

 private:
  const std::unique_ptr<Backend> inner_;
  Rendezvous* const host_links_;
  std::ofstream* const logits_;
};

// The supply of a worker in the coordinator's own process.
absl::StatusOr<Model> OpenSharedModel(const v1::Load& load, const std::stop_token& /*stop*/,
                                      const SupplyProgress& /*progress*/) {
  ASSIGN_OR_RETURN(Model model,
                   OpenModel(load.source(), load.adapter_source(), load.draft_source()));
  return AsLoaded(std::move(model), load);
}

// Both ends of a worker's stream, and the worker's thread.
class ThreadWorker : public WorkerConnection, public CoordinatorStream {
 public:
  ThreadWorker(Coordinator& coordinator, std::unique_ptr<Spy> spy)
      : spy(std::move(spy)), coordinator_(coordinator) {}

  absl::Status Start(const v1::Hello& hello) {
    ASSIGN_OR_RETURN(id, coordinator_.Join(hello, this));
    thread_ = std::jthread([this] {
      DeviceState device(*spy);
      RunSession(
          device, *this, [] {}, OpenSharedModel)
          .IgnoreError();
    });
    return absl::OkStatus();
  }

  void Send(std::shared_ptr<const v1::CoordinatorMessage> message) override {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(message));
    queued_.notify_one();
  }
  void Close() override { Send(nullptr); }

  void Send(const v1::WorkerMessage& message) override { coordinator_.Receive(id, message); }
  absl::Status Receive(const std::function<void(v1::CoordinatorMessage&&)>& handle) override {
    while (true) {
      std::unique_lock lock(mutex_);
      queued_.wait(lock, [this] { return !queue_.empty(); });
      if (queue_.front() == nullptr) return absl::OkStatus();
      v1::CoordinatorMessage message = *queue_.front();
      queue_.pop_front();
      lock.unlock();
      handle(std::move(message));
    }
  }

  const std::unique_ptr<Spy> spy;
  WorkerId id = 0;

 private:
  Coordinator& coordinator_;
  std::mutex mutex_;
  std::condition_variable queued_;
  std::deque<std::shared_ptr<const v1::CoordinatorMessage>> queue_;
  std::jthread thread_;
};

absl::StatusOr<std::vector<int32_t>> Generate(Coordinator& coordinator, Job job) {
  while (!coordinator.Readiness().ok()) {
    RETURN_IF_ERROR(coordinator.fatal());
    coordinator.AwaitChange(absl::Milliseconds(20));
    if (coordinator.Describe().state() == v1::STATE_WAITING) return coordinator.Readiness();
  }
  const int wanted = job.max_tokens;
  ASSIGN_OR_RETURN(const std::shared_ptr<Mailbox> mailbox,
                   coordinator.replica().Submit(std::move(job)));
  std::vector<int32_t> tokens;
  while (std::ssize(tokens) < wanted) {
    RETURN_IF_ERROR(coordinator.Readiness());
    ASSIGN_OR_RETURN(const auto collected,
                     coordinator.replica().Collect(*mailbox, absl::Seconds(1)));
    for (const SampledToken& sampled : collected) {
      if (!sampled.in_prompt) tokens.push_back(sampled.token);
    }
  }
  return tokens;
}

absl::Status Probe(const std::vector<std::string>& args) {
  const std::pair<std::string, std::string> guessing = absl::StrSplit(args[0], " guessing ");
  const bool watches_drafter = guessing.first != args[0];
  const std::pair<std::string, std::string> sources = absl::StrSplit(guessing.first, " with ");
  ASSIGN_OR_RETURN(Model model, OpenModel(sources.first, sources.second, guessing.second));
  if (args[4] != "-") {
    ASSIGN_OR_RETURN(const TensorType type, ParseQuantizeType(args[4]));
    ASSIGN_OR_RETURN(model.spec, QuantizeOnLoad(model.spec, type));
  }
  const std::vector<std::string> devices = absl::StrSplit(args[1], ',');
  CoordinatorOptions options{.wait_for = static_cast<int>(devices.size())};
  ASSIGN_OR_RETURN(options.plan.stage_widths, ParseStages(args[2]));
  ASSIGN_OR_RETURN(options.plan.kv_type, ParseKvType(args[3]));
  ASSIGN_OR_RETURN(options.plan.context, ParseContext(args[5]));
  std::ofstream logits;
  if (args[6] != "-") logits.open(args[6], std::ios::binary);
  Job job{.max_tokens = std::stoi(args[7]), .score_prompt = logits.is_open() && !watches_drafter};
  options.plan.speculation = watches_drafter ? Speculation::kMtp : Speculation::kNone;
  options.plan.draft_tokens = 3;
  // So hot that the noise, which they share, makes a random layer's guesses often right.
  if (watches_drafter) job.settings.temperature = 6;
  for (size_t i = 8; i < args.size(); ++i) job.prompt.push_back(std::stoi(args[i]));

  Rendezvous host_links(
      [&](const std::string& key, const std::string& value) { host_links.Deliver(key, value); });
  Coordinator coordinator(model, options, MonotonicNow);
  std::deque<ThreadWorker> workers;
  for (const std::string& name : devices) {
    const bool is_emulated = name == "emulated";
    ASSIGN_OR_RETURN(const DeviceSpec device, ParseDevice(is_emulated ? "cuda" : name));
    ASSIGN_OR_RETURN(auto backend,
                     is_emulated ? cuda::CreateEmulatedBackend() : OpenDevice(device));
    auto spy = std::make_unique<Spy>(std::move(backend), is_emulated ? &host_links : nullptr,
                                     logits.is_open() ? &logits : nullptr);
    spy->watches_drafter = watches_drafter;
    v1::Hello hello;
    RETURN_IF_ERROR(Introduce(device, *spy, hello));
    hello.set_address("127.0.0.1");
    hello.set_coordinator_address("127.0.0.1");
    RETURN_IF_ERROR(workers.emplace_back(coordinator, std::move(spy)).Start(hello));
  }
  const absl::StatusOr<std::vector<int32_t>> tokens = Generate(coordinator, std::move(job));
  std::vector<std::string> reports;
  if (tokens.ok()) {
    const Assignment assignment = *coordinator.assignment();
    for (const ThreadWorker& worker : workers) {
      reports.push_back(
          fmt::format(R"({{"planned": {}, "held": {}, "uploaded": {}, "late_allocations": {}}})",
                      assignment.PlacementOf(assignment.SeatOf(worker.id).value()).arena_bytes(),
                      worker.spy->held_bytes.load(), worker.spy->uploaded_bytes.load(),
                      worker.spy->late_allocations.load()));
    }
  }
  coordinator.ShutDown();
  RETURN_IF_ERROR(tokens.status());
  fmt::print(R"({{"tokens": [{}], "workers": [{}]}})", absl::StrJoin(*tokens, ", "),
             absl::StrJoin(reports, ", "));
  return absl::OkStatus();
}

}  // namespace
}  // namespace plimsoll

int main(int argc, char** argv) {
  if (argc < 10) return 2;
  plimsoll::SetLogLevel(plimsoll::LogLevel::kWarning);
  const absl::Status status = plimsoll::Probe({argv + 1, argv + argc});
  if (!status.ok()) fmt::print(stderr, "{}\n", status.ToString());
  return status.ok() ? 0 : 1;
}
