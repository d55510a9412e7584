#ifndef PLIMSOLL_COORDINATOR_CORE_PLANNER_THREADS_H_
#define PLIMSOLL_COORDINATOR_CORE_PLANNER_THREADS_H_

#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "coordinator/replica/plan_chooser.h"
#include "coordinator/sharing/allotment.h"

namespace plimsoll {

// Answers queries, which can take seconds each, on a few threads that start when they are first
// needed. So one replica's long search does not hold up another's recovery. A replica's later query
// makes its earlier ones stale: one that waits is dropped, and one in hand stops after its present
// search.
class PlannerThreads {
 public:
  // Both are called on the threads, and never once this is destroyed.
  explicit PlannerThreads(std::function<void(PlanAnswer)> deliver_plan,
                          std::function<void(AllotmentAnswer)> deliver_allotment = nullptr);
  PlannerThreads(const PlannerThreads&) = delete;
  // A search that does not end within a moment is left behind, with its share of the model.
  ~PlannerThreads();

  // From any thread.
  void Ask(PlanQuery query);
  void Ask(AllotmentQuery query);

 private:
  struct State;

  const std::shared_ptr<State> state_;  // The threads have a share too.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_CORE_PLANNER_THREADS_H_
