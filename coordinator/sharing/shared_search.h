// Lets a model's replicas share one search for their first plans, where their devices are alike.
#ifndef PLIMSOLL_COORDINATOR_SHARING_SHARED_SEARCH_H_
#define PLIMSOLL_COORDINATOR_SHARING_SHARED_SEARCH_H_

#include "coordinator/replica/coordinator_options.h"

namespace plimsoll {

// Answers as `search` does, or with an earlier answer that is moved to the devices in question and
// checked to fit them. Copies of the result share what they have found, on any threads. All calls
// must be for one model, with options that differ only as a PlanChooser varies them.
PlanSearch SharedSearch(PlanSearch search);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SHARING_SHARED_SEARCH_H_
