#ifndef PLIMSOLL_WORKER_SESSION_OUTBOX_H_
#define PLIMSOLL_WORKER_SESSION_OUTBOX_H_

#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "plimsoll/v1/worker.pb.h"
#include "worker/session/coordinator_stream.h"

namespace plimsoll {

// Sends messages in the order given, waiting for each or not. Thread-safe.
class Outbox {
 public:
  explicit Outbox(CoordinatorStream& stream)
      : stream_(stream), thread_([this](const std::stop_token& stop) { Run(stop); }) {}

  // Returns once this message and all before it are written.
  void Send(const v1::WorkerMessage& message) {
    const std::lock_guard lock(write_mutex_);
    WritePosted();
    stream_.Send(message);
  }

  // Returns at once.
  void Post(v1::WorkerMessage message) {
    const std::lock_guard lock(mutex_);
    posted_.push_back(std::move(message));
    has_post_.notify_one();
  }

 private:
  void Run(const std::stop_token& stop) {
    while (AwaitPost(stop)) {
      const std::lock_guard lock(write_mutex_);
      WritePosted();
    }
  }

  bool AwaitPost(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    return has_post_.wait(lock, stop, [this] { return !posted_.empty(); });
  }

  // Under write_mutex_.
  void WritePosted() {
    std::vector<v1::WorkerMessage> messages;
    {
      const std::lock_guard lock(mutex_);
      messages.swap(posted_);
    }
    for (const v1::WorkerMessage& message : messages) stream_.Send(message);
  }

  CoordinatorStream& stream_;
  std::mutex write_mutex_;  // Taken before mutex_.
  std::mutex mutex_;
  std::condition_variable_any has_post_;
  std::vector<v1::WorkerMessage> posted_;
  std::jthread thread_;  // Last, so that it stops first.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_SESSION_OUTBOX_H_
