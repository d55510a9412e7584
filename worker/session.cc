#include "worker/session.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "plimsoll/v1/worker.pb.h"
#include "worker/epoch_worker.h"
#include "worker/pulse.h"

namespace plimsoll {
namespace {

// How long work of an epoch that has ended may take. A GPU that waits for a lost peer waits for
// ever; a CPU's waits can be interrupted, but one of its steps can take long.
absl::Duration Patience(Backend& backend) {
  return backend.network() != nullptr ? absl::Seconds(5) : absl::Seconds(120);
}

// A reader thread queues the coordinator's messages and can end an epoch at once;
// the calling thread, the only one that touches the device, works through the queue.
class Session {
 public:
  Session(Backend& backend, CoordinatorStream& stream, const ModelSupply& supply)
      : backend_(backend), stream_(stream), supply_(supply), watchdog_(Patience(backend)) {}

  absl::Status Run(const std::function<void()>& on_accepted) {
    absl::Status ending;
    std::jthread reader([&] {
      std::once_flag accepted;
      ending = stream_.Receive([&](v1::CoordinatorMessage&& message) {
        std::call_once(accepted, on_accepted);
        Take(std::move(message));
      });
      EndEpoch();
      Queue({});
    });
    std::optional<EpochWorker> worker;
    while (true) {
      Task task = NextTask();
      if (!task.rendezvous || task.message.has_survey()) {
        watchdog_.Watch("dropping the last plan", Patience(backend_), {});
        worker.reset();
        watchdog_.Rest();
      }
      if (!task.rendezvous) break;
      if (!worker)
        worker.emplace(backend_, watchdog_, supply_, task.rendezvous,
                       ReplyIn(task.message.epoch()));
      Pulse::NoteStepping(task.message.has_step());
      worker->Handle(task.message);
      Pulse::NoteStepping(false);
    }
    reader.join();
    return ending;
  }

 private:
  struct Task {
    std::shared_ptr<Rendezvous> rendezvous;  // Of its epoch. Null when the stream has ended.
    v1::CoordinatorMessage message;
  };

  EpochWorker::Reply ReplyIn(const v1::Epoch& epoch) {
    return [this, epoch](v1::WorkerMessage& message) {
      *message.mutable_epoch() = epoch;
      Pulse::NoteReply(message);
      stream_.Send(message);
    };
  }

  void Take(v1::CoordinatorMessage&& message) {
    if (message.has_survey()) StartEpoch(message.epoch());
    if (message.has_heartbeat() || !rendezvous_ || message.epoch().number() != epoch_number_)
      return;
    if (message.has_rendezvous()) {
      rendezvous_->Deliver(message.rendezvous().key(), message.rendezvous().value());
    } else {
      Queue({rendezvous_, std::move(message)});
    }
  }

  void StartEpoch(const v1::Epoch& epoch) {
    EndEpoch();
    epoch_number_ = epoch.number();
    rendezvous_ = std::make_shared<Rendezvous>(
        [reply = ReplyIn(epoch)](const std::string& key, const std::string& value) {
          v1::WorkerMessage message;
          message.mutable_rendezvous()->set_key(key);
          message.mutable_rendezvous()->set_value(value);
          reply(message);
        });
  }

  void EndEpoch() {
    if (rendezvous_) rendezvous_->End();
    const std::lock_guard lock(mutex_);
    tasks_.clear();
  }

  void Queue(Task task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    queued_.notify_one();
  }

  // The reader always queues a last task, and the stream's heartbeats bound its wait.
  Task NextTask() {
    std::unique_lock lock(mutex_);
    queued_.wait(lock, [this] { return !tasks_.empty(); });
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  Backend& backend_;
  CoordinatorStream& stream_;
  const ModelSupply& supply_;
  Watchdog watchdog_;

  // The reader's own. One stream has one incarnation, so the number identifies the epoch.
  int64_t epoch_number_ = 0;
  std::shared_ptr<Rendezvous> rendezvous_;

  std::mutex mutex_;
  std::condition_variable queued_;
  std::deque<Task> tasks_;
};

}  // namespace

absl::Status RunSession(Backend& backend, CoordinatorStream& stream,
                        const std::function<void()>& on_accepted, const ModelSupply& supply) {
  return Session(backend, stream, supply).Run(on_accepted);
}

}  // namespace plimsoll
