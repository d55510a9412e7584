#ifndef PLIMSOLL_COORDINATOR_CORE_ROUTER_H_
#define PLIMSOLL_COORDINATOR_CORE_ROUTER_H_

#include <memory>

#include "coordinator/request/engine.h"
#include "coordinator/request/memory_budget.h"

namespace plimsoll {

class ReplicaHandle;
struct ModelSpec;

// The Engine of one model. It turns a request into a job, gives that to the model's replica, and
// turns the tokens back into text. Text is handled on the caller's thread, so no request's can hold
// up a step. The arguments must outlive it.
std::unique_ptr<Engine> NewRouter(const ModelSpec& model, const TextModel& text,
                                  ReplicaHandle& replica, MemoryBudget& budget);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_CORE_ROUTER_H_
