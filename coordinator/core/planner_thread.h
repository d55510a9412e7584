#ifndef PLIMSOLL_COORDINATOR_CORE_PLANNER_THREAD_H_
#define PLIMSOLL_COORDINATOR_CORE_PLANNER_THREAD_H_

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "coordinator/replica/plan_chooser.h"

namespace plimsoll {

// Answers one replica's queries, which can take seconds each. Of those that arrive meanwhile it
// keeps the latest, since the rest are stale. Destroying it waits for the one in hand.
class PlannerThread {
 public:
  // `deliver` is called on the thread.
  explicit PlannerThread(std::function<void(PlanAnswer)> deliver);

  // From any thread.
  void Ask(PlanQuery query);

 private:
  void Run(const std::stop_token& stop);

  const std::function<void(PlanAnswer)> deliver_;
  std::mutex mutex_;
  std::condition_variable_any asked_;
  std::optional<PlanQuery> next_;
  std::jthread thread_;  // Last, so that it stops first.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_CORE_PLANNER_THREAD_H_
