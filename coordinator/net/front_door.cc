#include "coordinator/net/front_door.h"

#include <malloc.h>

#include <utility>
#include <vector>

namespace plimsoll {

FrontDoor::FrontDoor(int64_t request_memory, DoorTimeouts timeouts)
    : timeouts_(timeouts),
      budget_(request_memory),
      connections_(ReserveConnections(), budget_.idle_connection_bytes()) {}

Lane FrontDoor::LaneFor(int64_t body_bytes) const {
  if (body_bytes <= 16 * kKiB) return Lane::kSmall;
  return body_bytes <= budget_.largest_medium_body_bytes() ? Lane::kMedium : Lane::kLarge;
}

void FrontDoor::Post(Lane lane, std::function<void()> work) {
  if (lane == Lane::kLoop) return loop_.Post(std::move(work));
  std::optional<EventLoop>& thread = lanes_[static_cast<size_t>(lane)];
  if (!thread) thread.emplace();
  thread->Post(std::move(work));
}

void FrontDoor::ReturnFreeMemory() {
  if (is_returning_memory_.exchange(true)) return;
  Post(Lane::kMedium, [this] {
    is_returning_memory_ = false;
    malloc_trim(0);
  });
}

void FrontDoor::Flush() {
  std::vector<EventLoop*> started;
  loop_.Run([&] {
    for (std::optional<EventLoop>& lane : lanes_) {
      if (lane) started.push_back(&*lane);
    }
  });
  for (EventLoop* lane : started) lane->Run([] {});
  loop_.Run([] {});
}

}  // namespace plimsoll
