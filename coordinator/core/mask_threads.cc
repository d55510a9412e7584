#include "coordinator/core/mask_threads.h"

#include <utility>

namespace plimsoll {

MaskThreads::MaskThreads(std::function<void(MadeMask)> deliver) : deliver_(std::move(deliver)) {}

MaskThreads::~MaskThreads() {
  const std::lock_guard lock(mutex_);
  is_stopping_ = true;
  ordered_.notify_all();
}

void MaskThreads::Order(MaskOrder order) {
  constexpr size_t kMostThreads = 4;
  const std::lock_guard lock(mutex_);
  if (is_stopping_) return;
  orders_.push_back(std::move(order));
  if (orders_.size() > idle_threads_ && threads_.size() < kMostThreads) {
    threads_.emplace_back([this] { Run(); });
  }
  ordered_.notify_one();
}

void MaskThreads::Run() {
  std::unique_lock lock(mutex_);
  while (true) {
    ++idle_threads_;
    ordered_.wait(lock, [this] { return is_stopping_ || !orders_.empty(); });
    --idle_threads_;
    if (is_stopping_) return;
    MaskOrder order = std::move(orders_.front());
    orders_.pop_front();
    lock.unlock();
    deliver_(std::exchange(order, {}).Make());
    lock.lock();
  }
}

}  // namespace plimsoll
