#ifndef PLIMSOLL_WORKER_PROCESS_HANG_TIMER_H_
#define PLIMSOLL_WORKER_PROCESS_HANG_TIMER_H_

#include <atomic>
#include <functional>
#include <thread>
#include <utility>

#include "absl/time/time.h"
#include "base/sleep.h"

namespace plimsoll {

// For a call that cannot be interrupted, where a Watchdog's plain exit is not the cure. Calls
// `on_hang`, once and from its own thread, when `limit` passes without a Renew. Time for which the
// process is stopped does not count.
class HangTimer {
 public:
  HangTimer(absl::Duration limit, std::function<void()> on_hang)
      : thread_([this, limit, on_hang = std::move(on_hang)](const std::stop_token& stop) {
          constexpr absl::Duration kPeriod = absl::Milliseconds(250);
          while (SleepUnlessStopped(stop, kPeriod)) {
            if (++periods_ * kPeriod >= limit) return on_hang();
          }
        }) {}

  void Renew() { periods_ = 0; }

 private:
  std::atomic<int> periods_ = 0;
  std::jthread thread_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_PROCESS_HANG_TIMER_H_
