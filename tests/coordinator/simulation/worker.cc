#include "tests/coordinator/simulation/worker.h"

#include "base/status.h"
#include "proto/liveness.h"
#include "proto/shard_spec.h"
#include "shard/layout.h"
#include "tests/coordinator/fake_workers.h"

namespace plimsoll::simulation {
namespace {

const Ms kBeatMs = absl::ToInt64Milliseconds(kHeartbeatPeriod);
const Ms kLongestSilenceMs = absl::ToInt64Milliseconds(kLongestSilence);
constexpr Ms kRedialMs = 500;
constexpr Ms kPatienceMs = 3000;
constexpr Ms kDialTimeoutMs = 10'000;
constexpr Ms kDrainMs = 25'000;
// What the product promises, whatever its constants say.
constexpr Ms kMustNoticeSilenceMs = 5000;

// One direction of a stream: in order, and late by varying amounts.
template <typename T>
class Wire {
 public:
  void Push(World& world, T message) {
    const Ms delay = world.OneIn(50) ? world.Between(0, kLongestDelayMs) : world.Between(0, 60);
    queue_.emplace_back(world.now + delay, std::move(message));
  }
  bool HasArrival(Ms now) const { return !queue_.empty() && queue_.front().first <= now; }
  T Pop() {
    T message = std::move(queue_.front().second);
    queue_.pop_front();
    return message;
  }

 private:
  std::deque<std::pair<Ms, T>> queue_;
};

std::string KeyOf(const v1::LinkSpec& link, int rank) {
  return fmt::format("{}/{}", link.name(), rank);
}

// Every simulated model has this shape.
int64_t WeightBytesOf(const v1::Load& load) {
  static const Model model = FakeModelWithDrafter();
  return LayOutShard(model.spec, FromProto(load.shard()), FromProto(load.limits())).weight_bytes;
}

}  // namespace

struct Worker::Stream : WorkerConnection {
  explicit Stream(World& world) : world(world) {}

  void Send(Message message) override {
    ++world.messages_sent;
    if (message->has_epoch()) epoch = message->epoch().number();
    down.Push(world, std::move(message));
  }
  void Close() override {
    is_held = false;
    down.Push(world, nullptr);
  }

  World& world;
  WorkerId id = 0;
  int64_t epoch = 0;                          // The coordinator's.
  bool is_held = true;                        // By the coordinator.
  Wire<Message> down;                         // Null: the end.
  Wire<std::optional<v1::WorkerMessage>> up;  // Absent: the end.
  Ms worker_silent_ms = 0;                    // Each counts only while its listener runs.
  Ms coordinator_silent_ms = 0;
  int64_t progress_heard = 0;
};

Worker::Worker(World& world, int index, int host, int64_t memory_bytes)
    : world_(world), index_(index), device_(index), host_(host), memory_bytes_(memory_bytes) {
  process_.pid = kMostWorkers + index;
}

Worker::Worker(const Worker& sibling, int index)
    : frozen_until(sibling.frozen_until),
      partitioned_until(sibling.partitioned_until),
      world_(sibling.world_),
      index_(index),
      device_(sibling.device_),
      host_(sibling.host_),
      memory_bytes_(sibling.memory_bytes_),
      starts_at_(world_.now + world_.Between(0, 2000)) {
  process_.pid = 100'000 * index;
}

Worker::~Worker() = default;

void Worker::Act() {
  const Ms now = world_.now;
  if (world_.CoordinatorRuns()) {
    for (const auto& stream : streams_) Carry(*stream);
  }
  std::erase_if(streams_,
                [this](const auto& old) { return !old->is_held && old.get() != stream_; });
  if (has_retired_ || now < starts_at_ || now < frozen_until) return;
  if (now >= process_.exits_at) return Kill(now + kRedialMs);
  if (process_.leaves_by && (now >= *process_.leaves_by || !stream_)) return Kill(returns_at_);
  if (stream_) Listen();
  if (now < starts_at_ || (process_.leaves_by && !stream_)) return;
  if (!stream_) return Dial();

  if ((now + index_ * kRoundMs) % kBeatMs == 0) {
    v1::WorkerMessage message;
    message.mutable_heartbeat()->set_progress(process_.progress);
    message.mutable_heartbeat()->set_leaving(process_.leaves_by.has_value());
    stream_->up.Push(world_, std::move(message));
  }
  Epoch& epoch = process_.epoch;
  if (epoch.tasks.empty() || epoch.has_failed || process_.hangs) return;
  const Message task = epoch.tasks.front();
  const bool is_new = !epoch.task_left_ms;
  if (is_new) {
    epoch.task_left_ms = task->has_load() ? world_.Between(0, 1500) : world_.Between(0, 100);
    if (task->has_load() || task->has_step() || task->has_prefetch())
      *epoch.task_left_ms += std::exchange(next_task_ms, 0);
  }
  v1::WorkerMessage reply;
  if (!Work(*task, is_new, reply)) return;
  epoch.tasks.pop_front();
  epoch.task_left_ms.reset();
  if (reply.body_case() != v1::WorkerMessage::BODY_NOT_SET) Send(std::move(reply));
}

void Worker::Kill(Ms restart_at) {
  if (stream_) {
    if (world_.OneIn(2)) stream_->up = {};
    stream_->up.Push(world_, std::nullopt);
  }
  stream_ = nullptr;
  process_ = {.pid = process_.pid + kMostWorkers};
  starts_at_ = std::max(starts_at_, restart_at);
}

void Worker::AskToLeave(Ms restart_at) {
  if (!stream_) return;
  process_.leaves_by = world_.now + kDrainMs;
  returns_at_ = restart_at;
}

void Worker::LoseCoordinator() {
  for (const auto& stream : streams_) stream->Close();
}

bool Worker::is_joined() const { return stream_ && stream_->is_held; }

void Worker::Carry(Stream& stream) {
  stream.worker_silent_ms += kRoundMs;
  while (stream.is_held && world_.now >= partitioned_until && stream.up.HasArrival(world_.now)) {
    stream.worker_silent_ms = 0;
    if (const std::optional<v1::WorkerMessage> message = stream.up.Pop()) {
      const bool is_stale = message->has_epoch() && message->epoch().number() != stream.epoch;
      const int64_t progress = message->heartbeat().progress();
      if (message->has_step_done() ||
          (message->has_heartbeat() &&
           std::exchange(stream.progress_heard, progress) != progress)) {
        world_.last_news_of_work = world_.now;
      }
      const int64_t sent_before = world_.messages_sent;
      world_.coordinator->Receive(stream.id, *message);
      if (is_stale && world_.messages_sent != sent_before) {
        world_.verdict.Update(Internal("it acted on a message of an old epoch"));
      }
    } else {
      world_.coordinator->Leave(stream.id);
    }
  }
  if (stream.is_held && stream.worker_silent_ms > kMustNoticeSilenceMs) {
    world_.verdict.Update(Internal("worker {} is silent, and was not dropped", index_));
  }
}

void Worker::Dial() {
  if (world_.now < std::max(dials_at_, partitioned_until) || process_.hangs ||
      !world_.CoordinatorRuns()) {
    return;
  }
  v1::Hello hello = FakeHello(fmt::format("host{}", host_), FreeBytes() + shard_bytes());
  hello.set_pid(process_.pid);
  hello.set_crashed_pid(process_.crashed_pid);
  hello.set_supervisor_pid(device_);
  hello.set_process_number(index_ == device_ ? 0 : index_);
  hello.set_is_rejoining(std::exchange(process_.has_joined, true));
  hello.set_shard_bytes(shard_bytes());
  if (!process_.shard_key.empty()) *hello.mutable_label() = process_.shard->label();
  stream_ = streams_.emplace_back(std::make_unique<Stream>(world_)).get();
  stream_->id = world_.coordinator->Join(hello, stream_).value();
}

void Worker::Listen() {
  stream_->coordinator_silent_ms += kRoundMs;
  bool has_ended = stream_->coordinator_silent_ms > kLongestSilenceMs;
  while (!has_ended && world_.now >= partitioned_until && stream_->down.HasArrival(world_.now)) {
    stream_->coordinator_silent_ms = 0;
    const Message message = stream_->down.Pop();
    has_ended = message == nullptr;
    if (has_ended || message->has_heartbeat()) continue;
    if (message->has_retire()) return Retire();
    if (message->has_add_process()) {
      world_.add_process(*this);
      continue;
    }
    if (message->has_survey() || message->has_prefetch()) EndEpoch(message->epoch());
    Epoch& epoch = process_.epoch;
    if (message->epoch().number() != epoch.id.number()) continue;
    if (message->has_rendezvous()) {
      epoch.published[message->rendezvous().key()] = std::stoi(message->rendezvous().value());
    } else {
      epoch.tasks.push_back(message);
    }
  }
  if (!has_ended) return;
  EndEpoch({});
  std::exchange(stream_, nullptr)->up.Push(world_, std::nullopt);
  dials_at_ = world_.now + kRedialMs;
}

// As its daemon does, it keeps a device's last process.
void Worker::Retire() {
  has_retired_ = std::ranges::any_of(world_.workers, [this](const Worker* other) {
    return other != this && other->device_ == device_ && !other->has_retired_;
  });
  Kill(world_.now + kRedialMs);
}

void Worker::EndEpoch(const v1::Epoch& next) {
  if (process_.hangs) process_.exits_at = std::min(process_.exits_at, world_.now + kPatienceMs);
  if (process_.shard_key.empty()) DropShard();
  process_.epoch = {.id = next};
}

void Worker::Send(v1::WorkerMessage message) {
  *message.mutable_epoch() = process_.epoch.id;
  stream_->up.Push(world_, std::move(message));
}

bool Worker::Work(const v1::CoordinatorMessage& task, bool is_new, v1::WorkerMessage& reply) {
  if (task.has_step()) return Step(task.step(), reply);
  if (task.has_load()) return Load(task.load(), is_new, reply);
  if (task.has_prefetch()) return Prefetch(task.prefetch(), reply);
  if (task.has_connect()) return Connect(task.connect(), is_new, reply);
  reply.mutable_report()->set_free_bytes(FreeBytes());
  reply.mutable_report()->set_shard_key(process_.shard_key);
  reply.mutable_report()->set_shard_bytes(shard_bytes());
  return true;
}

bool Worker::Connect(const v1::Connect& connect, bool is_new, v1::WorkerMessage& reply) {
  Epoch& epoch = process_.epoch;
  const auto links = {&connect.group(), &connect.previous(), &connect.next()};
  if (is_new && connect.shard_key() != process_.shard_key) DropShard();
  if (is_new && !process_.shard_key.empty() &&
      FromProto(connect.limits()) != FromProto(process_.shard->limits())) {
    process_.shard_bytes = process_.weight_bytes;
  }
  for (const v1::LinkSpec* link : links) {
    if (!is_new || link->size() == 0) continue;
    v1::WorkerMessage message;
    message.mutable_rendezvous()->set_key(KeyOf(*link, link->rank()));
    message.mutable_rendezvous()->set_value(std::to_string(index_));
    Send(std::move(message));
  }
  epoch.group.clear();
  bool reaches_all = true;
  for (const v1::LinkSpec* link : links) {
    for (int rank = 0; rank < link->size(); ++rank) {
      if (rank == link->rank()) continue;
      const auto found = epoch.published.find(KeyOf(*link, rank));
      if (found == epoch.published.end()) return false;
      Worker* peer = world_.workers[found->second];
      reaches_all &= Reaches(*peer) && SharesEpoch(*peer);
      if (link == &connect.group()) epoch.group.push_back(peer);
      if (link == &connect.previous()) epoch.previous = peer;
      if (link == &connect.next()) epoch.next = peer;
    }
  }
  if (reaches_all) return reply.mutable_connected() != nullptr;
  if (!epoch.dial_deadline) epoch.dial_deadline = world_.now + kDialTimeoutMs;
  return world_.now >= *epoch.dial_deadline && Fail(absl::StatusCode::kAborted, "no route", reply);
}

bool Worker::Load(const v1::Load& load, bool is_new, v1::WorkerMessage& reply) {
  Epoch& epoch = process_.epoch;
  if (is_new) {
    const int64_t weight_bytes = WeightBytesOf(load);
    const bool keeps = load.shard_key() == process_.shard_key;
    if (keeps && (FromProto(load.shard()) != FromProto(process_.shard->shard()) ||
                  load.fingerprint() != process_.shard->fingerprint() ||
                  weight_bytes != process_.weight_bytes)) {
      world_.verdict.Update(Internal("it kept the wrong shard"));
    }
    if (!keeps) DropShard();
    if (!keeps && world_.now < fails_loads_until) {
      return Fail(absl::StatusCode::kNotFound, "no file", reply);
    }
    if (!HasRoomFor(load.arena_bytes())) {
      return Fail(absl::StatusCode::kResourceExhausted, "no room", reply);
    }
    ++(keeps ? world_.kept_shards : world_.loads);
    if (keeps) epoch.task_left_ms = 0;
    process_.shard_bytes = load.arena_bytes();
    process_.weight_bytes = weight_bytes;
  }
  if ((*epoch.task_left_ms -= kRoundMs) > 0) return false;
  process_.shard_key = load.shard_key();
  process_.shard = load;
  epoch.load = load;
  reply.mutable_loaded()->set_allocated_bytes(shard_bytes());
  return true;
}

bool Worker::Prefetch(const v1::Load& load, v1::WorkerMessage& reply) {
  if ((*process_.epoch.task_left_ms -= kRoundMs) > 0) return false;
  reply.mutable_prefetched()->set_shard_key(load.shard_key());
  if (world_.now < fails_loads_until) reply.mutable_prefetched()->set_error("no room");
  return true;
}

bool Worker::Step(const v1::Step& step, v1::WorkerMessage& reply) {
  Epoch& epoch = process_.epoch;
  if (!epoch.load) {
    world_.verdict.Update(Internal("worker {} got a step before its load", index_));
    return false;
  }
  std::vector<Worker*> peers = epoch.group;
  for (Worker* neighbour : {epoch.previous, epoch.next}) {
    if (neighbour) peers.push_back(neighbour);
  }
  for (const Worker* peer : peers) {
    if (!Reaches(*peer)) return false;
    if (!SharesEpoch(*peer)) return Fail(absl::StatusCode::kAborted, "closed by peer", reply);
  }
  if (epoch.previous && epoch.previous->process_.epoch.steps_done < step.number()) return false;
  if (epoch.steps_started < step.number()) {
    process_.hangs = std::exchange(hangs_in_next_step, false);
    if (process_.hangs) return false;
    if (world_.now < crashes_until || DiesOf(step)) {
      const int pid = process_.pid;
      Kill(world_.now + kRedialMs);
      process_.crashed_pid = pid;
      return false;
    }
    epoch.steps_started = step.number();
  }
  for (const Worker* peer : epoch.group) {
    if (peer->process_.epoch.steps_started < step.number()) return false;
  }
  ++process_.progress;
  world_.last_work = world_.now;
  if ((*epoch.task_left_ms -= kRoundMs) > 0) return false;
  epoch.steps_done = step.number();
  if (Samples(*epoch.load)) *reply.mutable_step_done() = Answer(step, epoch.oracle);
  return true;
}

// In the first stage, which is ahead of the step that the coordinator awaits.
bool Worker::DiesOf(const v1::Step& step) {
  Epoch& epoch = process_.epoch;
  if (epoch.load->shard().layers().begin() > 0 || epoch.load->shard().rank() > 0) return false;
  for (const v1::Step::Run& run : step.runs()) {
    if (run.first_position() > 0) {
      if (epoch.poison_slots.contains(run.slot())) return true;
      continue;
    }
    if (run.tokens(0) == kKillsInPrompt) return true;
    epoch.poison_slots.erase(run.slot());
    if (run.tokens(0) == kKillsInDecode) epoch.poison_slots.insert(run.slot());
  }
  return false;
}

bool Worker::Fail(absl::StatusCode code, const char* text, v1::WorkerMessage& reply) {
  process_.epoch.has_failed = true;
  reply.mutable_failed()->set_code(static_cast<int>(code));
  reply.mutable_failed()->set_message(text);
  return true;
}

bool Worker::Reaches(const Worker& peer) const {
  return world_.now >= std::max({partitioned_until, peer.partitioned_until, peer.frozen_until,
                                 world_.CutUntil(index_, peer.index_)});
}

bool Worker::SharesEpoch(const Worker& peer) const {
  const v1::Epoch& ours = process_.epoch.id;
  const v1::Epoch& theirs = peer.process_.epoch.id;
  return ours.number() == theirs.number() && ours.incarnation() == theirs.incarnation();
}

int64_t Worker::FreeBytes() const {
  int64_t free_bytes = memory_bytes_;
  for (const Worker* worker : world_.workers) {
    if (worker->host_ == host_) free_bytes -= worker->shard_bytes();
  }
  return free_bytes;
}

bool Worker::HasRoomFor(int64_t bytes) {
  if (bytes <= FreeBytes() + shard_bytes()) return true;
  // A neighbour that the coordinator has lost or set aside may have taken the memory since.
  const auto is_known = [this](const Worker* other) {
    return other->host_ != host_ || (SharesEpoch(*other) && other->is_joined());
  };
  if (world_.add_process ? !world_.may_overfill : std::ranges::all_of(world_.workers, is_known)) {
    world_.verdict.Update(Internal("the plan overfills host{}", host_));
  }
  return false;
}

void Worker::DropShard() {
  process_.shard_key.clear();
  process_.shard_bytes = 0;
}

}  // namespace plimsoll::simulation
