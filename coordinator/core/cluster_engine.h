#ifndef PLIMSOLL_COORDINATOR_CORE_CLUSTER_ENGINE_H_
#define PLIMSOLL_COORDINATOR_CORE_CLUSTER_ENGINE_H_

#include <memory>

#include "coordinator/request/engine.h"
#include "coordinator/request/memory_budget.h"

namespace plimsoll {

class Coordinator;

// The Engine over a coordinator's workers. Text is tokenised and detokenised on the caller's
// thread, so no request's text can hold up a step. The arguments must outlive it.
std::unique_ptr<Engine> NewClusterEngine(Coordinator& coordinator, const TextModel& text,
                                         MemoryBudget& budget);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_CORE_CLUSTER_ENGINE_H_
