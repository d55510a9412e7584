// The fastest split that fits.
#ifndef PLIMSOLL_PLANNER_SEARCH_SPEED_SEARCH_H_
#define PLIMSOLL_PLANNER_SEARCH_SPEED_SEARCH_H_

#include <vector>

#include "planner/cost/speed.h"
#include "planner/cost/split.h"
#include "planner/search/device_order.h"
#include "planner/search/stage_partitioner.h"

namespace plimsoll {

// Starts from `fitting`, whose shares need not be assigned, and returns one that is at least as
// fast. Branch and bound: on a small cluster it runs to the end, and on a large one it stops after
// a fixed amount of work, having tried the most promising stages first.
Split FindFastest(StagePartitioner& partitioner, const SpeedModel& speed,
                  const std::vector<DeviceOrder>& orders, Split fitting);

// Moves layers between neighbouring stages to fill their devices more evenly, and to keep them off
// spill CPUs, where that costs no speed.
void EvenOut(StagePartitioner& partitioner, const SpeedModel& speed, Split& split);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_SEARCH_SPEED_SEARCH_H_
