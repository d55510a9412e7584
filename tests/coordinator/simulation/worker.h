// A device's process and its stream, as the coordinator and its peers see them. It keeps the
// deadlines of the real one, and computes with a PageOracle.
#ifndef PLIMSOLL_TESTS_COORDINATOR_SIMULATION_WORKER_H_
#define PLIMSOLL_TESTS_COORDINATOR_SIMULATION_WORKER_H_

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "tests/coordinator/page_oracle.h"
#include "tests/coordinator/simulation/world.h"

namespace plimsoll::simulation {

class Worker {
 public:
  // Workers with the same `host` share its `memory_bytes`.
  Worker(World& world, int index, int host, int64_t memory_bytes);
  // Another process on the device of `sibling`.
  Worker(const Worker& sibling, int index);
  ~Worker();

  // Lets one round pass.
  void Act();
  // What it has not yet sent is lost.
  void Kill(Ms restart_at);
  // As SIGTERM does.
  void AskToLeave(Ms restart_at);
  // The coordinator's process has ended.
  void LoseCoordinator();

  int64_t shard_bytes() const { return process_.shard_bytes; }
  bool is_joined() const;
  int device() const { return device_; }
  bool has_retired() const { return has_retired_; }

  Ms frozen_until = 0;
  Ms partitioned_until = 0;  // From everyone. Messages wait, as TCP makes them.
  Ms fails_loads_until = 0;
  Ms crashes_until = 0;  // It loads well, and dies in every step.
  Ms next_task_ms = 0;   // Makes its next load or step slow.
  bool hangs_in_next_step = false;

 private:
  struct Stream;
  using Message = std::shared_ptr<const v1::CoordinatorMessage>;

  // What ends with the epoch.
  struct Epoch {
    v1::Epoch id;
    std::deque<Message> tasks;
    std::optional<Ms> task_left_ms;  // Of the first, once it has started.
    bool has_failed = false;
    std::map<std::string, int> published;  // Workers, by link and rank.
    std::optional<Ms> dial_deadline;
    std::vector<Worker*> group;
    Worker* previous = nullptr;
    Worker* next = nullptr;
    std::optional<v1::Load> load;
    PageOracle oracle{/*window=*/0};
    std::set<int> poison_slots;
    int64_t steps_started = 0;  // The numbers of the latest.
    int64_t steps_done = 0;
  };
  // What ends with the process.
  struct Process {
    int pid = 0;  // Modulo kMostWorkers, the worker's index.
    int crashed_pid = 0;
    Epoch epoch;
    std::string shard_key;
    std::optional<v1::Load> shard;  // By which it last got one.
    int64_t shard_bytes = 0;
    int64_t weight_bytes = 0;
    bool has_joined = false;
    int64_t progress = 0;
    bool hangs = false;
    std::optional<Ms> leaves_by;
    Ms exits_at = kForever;
  };

  void Carry(Stream& stream);
  void Dial();
  void Listen();
  void Retire();
  void EndEpoch(const v1::Epoch& next);
  void Send(v1::WorkerMessage message);

  // Each says whether the task is done.
  bool Work(const v1::CoordinatorMessage& task, bool is_new, v1::WorkerMessage& reply);
  bool Connect(const v1::Connect& connect, bool is_new, v1::WorkerMessage& reply);
  bool Load(const v1::Load& load, bool is_new, v1::WorkerMessage& reply);
  bool Prefetch(const v1::Load& load, v1::WorkerMessage& reply);
  bool Step(const v1::Step& step, v1::WorkerMessage& reply);
  bool DiesOf(const v1::Step& step);
  bool Fail(absl::StatusCode code, const char* text, v1::WorkerMessage& reply);

  bool Reaches(const Worker& peer) const;
  bool SharesEpoch(const Worker& peer) const;
  int64_t FreeBytes() const;
  bool HasRoomFor(int64_t bytes);
  void DropShard();

  World& world_;
  const int index_;
  const int device_;  // The index of its device's first process.
  const int host_;
  const int64_t memory_bytes_;
  Process process_;
  bool has_retired_ = false;
  Ms starts_at_ = 0;
  Ms dials_at_ = 0;
  Ms returns_at_ = 0;  // After it has left.
  // Those that the coordinator still holds, and the one in use.
  std::deque<std::unique_ptr<Stream>> streams_;
  Stream* stream_ = nullptr;
};

}  // namespace plimsoll::simulation

#endif  // PLIMSOLL_TESTS_COORDINATOR_SIMULATION_WORKER_H_
