#include "worker/compute/mask_inbox.h"

#include <chrono>

#include "base/status.h"

namespace plimsoll {

void MaskInbox::Deliver(int64_t step, StepMasks masks) {
  const std::lock_guard lock(mutex_);
  waiting_.emplace_back(step, std::move(masks));
  delivered_.notify_one();
}

absl::StatusOr<MaskInbox::StepMasks> MaskInbox::Await(int64_t step) {
  // The coordinator goes on without a mask that is late, long before this.
  constexpr std::chrono::seconds kLongestWait(60);
  std::unique_lock lock(mutex_);
  if (!delivered_.wait_for(lock, epoch_ended_, kLongestWait, [&] { return !waiting_.empty(); })) {
    if (epoch_ended_.stop_requested()) return Cancelled("the epoch has ended");
    return DeadlineExceeded("the masks of step {} did not come within {}s", step,
                            kLongestWait.count());
  }
  std::pair<int64_t, StepMasks> next = std::move(waiting_.front());
  waiting_.pop_front();
  if (next.first != step) return Internal("got the masks of step {} in step {}", next.first, step);
  return std::move(next.second);
}

}  // namespace plimsoll
