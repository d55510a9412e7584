#ifndef PLIMSOLL_TESTS_SIMULATED_SIDE_QUEUE_H_
#define PLIMSOLL_TESTS_SIMULATED_SIDE_QUEUE_H_

// A stream beside the main one, for transfers. Each takes the worst timing that its events allow:
// it starts as early as it may, and ends only when something waits for it. Meanwhile what it will
// write holds NaN, and a change to any of its memory is refused. So a missing wait shows in every
// run.
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

namespace plimsoll::simulated {

// Memory of the card that a transfer uses. The transfer itself works on `copy`.
struct Borrowed {
  std::byte* data = nullptr;
  bool is_written = false;
  std::vector<std::byte> copy;
  std::vector<std::byte> left;  // What `data` held when the transfer started.
};

// `main_done` counts the items of the main stream that have finished.
class SideQueue {
 public:
  // What is queued from now on starts after so many items of the main stream.
  void Follow(int64_t main_count) { after_ = main_count; }
  // `advance` is as in Work. `on_end` is told how many items of the main stream ran beside it.
  void Queue(std::vector<Borrowed> memory, std::function<bool()> advance,
             std::function<void(int64_t)> on_end);
  int64_t queued() const { return queued_; }

  // Starts the first transfer if it may, and moves what it can of it.
  void Pump(int64_t main_done);
  // Whether the first `count` transfers that were ever queued have ended, after ending what can.
  bool Finish(int64_t count, int64_t main_done);

 private:
  struct Item {
    int64_t after = 0;
    std::vector<Borrowed> memory;
    std::function<bool()> advance;
    std::function<void(int64_t)> on_end;
    int64_t started_at = -1;
    bool has_moved = false;
  };

  std::deque<Item> items_;
  int64_t queued_ = 0;
  int64_t after_ = 0;
};

}  // namespace plimsoll::simulated

#endif  // PLIMSOLL_TESTS_SIMULATED_SIDE_QUEUE_H_
