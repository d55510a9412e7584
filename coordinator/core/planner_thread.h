#ifndef PLIMSOLL_COORDINATOR_CORE_PLANNER_THREAD_H_
#define PLIMSOLL_COORDINATOR_CORE_PLANNER_THREAD_H_

#include <functional>
#include <memory>
#include <thread>

#include "coordinator/replica/plan_chooser.h"

namespace plimsoll {

// Answers one replica's queries, which can take seconds each. A later query makes the earlier ones
// stale: those that wait are dropped, and the one in hand stops after its present search.
class PlannerThread {
 public:
  // `deliver` is called on the thread, and never once this is destroyed. The queries must be about
  // `model`.
  PlannerThread(std::shared_ptr<const ModelSpec> model, std::function<void(PlanAnswer)> deliver);
  PlannerThread(const PlannerThread&) = delete;
  // A search that does not end within a moment is left behind, with its share of the model.
  ~PlannerThread();

  // From any thread.
  void Ask(PlanQuery query);

 private:
  struct State;

  const std::shared_ptr<State> state_;  // The thread has a share too.
  std::thread thread_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_CORE_PLANNER_THREAD_H_
