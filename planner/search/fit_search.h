// Whether a model fits, regardless of speed.
#ifndef PLIMSOLL_PLANNER_SEARCH_FIT_SEARCH_H_
#define PLIMSOLL_PLANNER_SEARCH_FIT_SEARCH_H_

#include <optional>

#include "planner/cost/split.h"
#include "planner/search/device_order.h"
#include "planner/search/stage_partitioner.h"

namespace plimsoll {

// A split in this order that fits, with its shares not yet assigned. Absent only if there is none.
std::optional<Split> FindFit(StagePartitioner& partitioner, const DeviceOrder& order);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_SEARCH_FIT_SEARCH_H_
