// What a plan does with the memory that its context and concurrency leave.
#ifndef PLIMSOLL_PLANNER_SEARCH_SPARE_MEMORY_H_
#define PLIMSOLL_PLANNER_SEARCH_SPARE_MEMORY_H_

#include "planner/search/search.h"

namespace plimsoll {

// Whether the user gave a context or a concurrency.
bool HasFixedSizes(const PlanOptions& options);

// With larger KV pools, as far as that costs no speed. Bounded pools get room for eight requests
// first. The main pool then takes what is spare on GPUs under the throughput objective, and
// otherwise up to eight contexts unless the sizes are fixed. The split may change, but not the
// length of a step.
//
// On GPUs a step may also get room for 128 or 256 sequences: if the concurrency is over half of
// that, or under the throughput objective if the pools can then hold as many short ones.
Solution UseSpareMemory(Search& search, Solution solution);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_SEARCH_SPARE_MEMORY_H_
