#ifndef PLIMSOLL_COORDINATOR_CORE_MASK_THREADS_H_
#define PLIMSOLL_COORDINATOR_CORE_MASK_THREADS_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "coordinator/scheduling/token_guide.h"

namespace plimsoll {

// Makes masks in the order given, on a few threads that start when they are first needed, so that
// one slow grammar does not hold up the others. Destroying it waits for the masks in hand.
class MaskThreads {
 public:
  // `deliver` is called on the threads.
  explicit MaskThreads(std::function<void(MadeMask)> deliver);
  ~MaskThreads();

  // From any thread.
  void Order(MaskOrder order);

 private:
  void Run();

  const std::function<void(MadeMask)> deliver_;
  std::mutex mutex_;
  std::condition_variable ordered_;
  std::deque<MaskOrder> orders_;
  size_t idle_threads_ = 0;
  bool is_stopping_ = false;
  std::vector<std::jthread> threads_;  // Last, so that they are joined first.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_CORE_MASK_THREADS_H_
