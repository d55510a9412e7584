#include "tests/simulated/side_queue.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tests/simulated/machine.h"

namespace plimsoll::simulated {

void SideQueue::Queue(std::vector<Borrowed> memory, std::function<bool()> advance,
                      std::function<void(int64_t)> on_end) {
  items_.push_back({after_, std::move(memory), std::move(advance), std::move(on_end)});
  ++queued_;
}

void SideQueue::Pump(int64_t main_done) {
  if (items_.empty() || main_done < items_.front().after) return;
  Item& item = items_.front();
  if (item.started_at < 0) {
    item.started_at = main_done;
    for (Borrowed& part : item.memory) {
      std::copy_n(part.data, part.copy.size(), part.copy.begin());
      if (part.is_written) std::fill_n(part.data, part.copy.size(), std::byte{0xff});
      part.left.assign(part.data, part.data + part.copy.size());
    }
  }
  for (Borrowed& part : item.memory) {
    if (std::memcmp(part.left.data(), part.data, part.left.size()) == 0) continue;
    Refuse("memory was written while a transfer on another stream was using it");
    part.left.assign(part.data, part.data + part.left.size());
  }
  item.has_moved = item.has_moved || item.advance();
}

bool SideQueue::Finish(int64_t count, int64_t main_done) {
  for (; queued_ - std::ssize(items_) < count; items_.pop_front()) {
    Pump(main_done);
    const Item& item = items_.front();
    if (!item.has_moved) return false;
    for (const Borrowed& part : item.memory) {
      if (part.is_written) std::ranges::copy(part.copy, part.data);
    }
    item.on_end(main_done - item.started_at);
  }
  return true;
}

}  // namespace plimsoll::simulated
