#include "coordinator/core/planner_thread.h"

#include <utility>

namespace plimsoll {

PlannerThread::PlannerThread(std::function<void(PlanAnswer)> deliver)
    : deliver_(std::move(deliver)), thread_([this](const std::stop_token& stop) { Run(stop); }) {}

void PlannerThread::Ask(PlanQuery query) {
  const std::lock_guard lock(mutex_);
  // Two threads may bring theirs out of order.
  if (!next_ || next_->number < query.number) next_ = std::move(query);
  asked_.notify_one();
}

void PlannerThread::Run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (asked_.wait(lock, stop, [this] { return next_.has_value(); }) && !stop.stop_requested()) {
    const PlanQuery query = *std::exchange(next_, std::nullopt);
    lock.unlock();
    deliver_(query.Answer());
    lock.lock();
  }
}

}  // namespace plimsoll
