#include "coordinator/core/planner_thread.h"

#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>

namespace plimsoll {

struct PlannerThread::State {
  void Run() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [this] { return next || is_closed; });
      if (is_closed) return;
      PlanQuery query = *std::exchange(next, std::nullopt);
      stop = {};
      query.chooser.StopWith(stop.get_token());
      is_searching = true;
      lock.unlock();
      PlanAnswer answer = query.Answer();
      lock.lock();
      is_searching = false;
      changed.notify_all();
      if (is_closed) return;
      lock.unlock();
      deliver(std::move(answer));
      lock.lock();
    }
  }

  std::shared_ptr<const ModelSpec> model;
  std::function<void(PlanAnswer)> deliver;
  std::mutex mutex;
  std::condition_variable changed;
  std::optional<PlanQuery> next;
  int64_t latest_number = 0;
  std::stop_source stop;  // Of the query in hand.
  bool is_searching = false;
  bool is_closed = false;
};

PlannerThread::PlannerThread(std::shared_ptr<const ModelSpec> model,
                             std::function<void(PlanAnswer)> deliver)
    : state_(std::make_shared<State>()) {
  state_->model = std::move(model);
  state_->deliver = std::move(deliver);
  thread_ = std::thread([state = state_] { state->Run(); });
}

PlannerThread::~PlannerThread() {
  std::unique_lock lock(state_->mutex);
  state_->is_closed = true;
  state_->stop.request_stop();
  state_->changed.notify_all();
  const bool has_stopped = state_->changed.wait_for(lock, std::chrono::seconds(2),
                                                    [this] { return !state_->is_searching; });
  lock.unlock();
  has_stopped ? thread_.join() : thread_.detach();
}

void PlannerThread::Ask(PlanQuery query) {
  const std::lock_guard lock(state_->mutex);
  if (query.number < state_->latest_number) return;  // Two threads may bring theirs out of order.
  state_->latest_number = query.number;
  state_->next = std::move(query);
  state_->stop.request_stop();
  state_->changed.notify_all();
}

}  // namespace plimsoll
