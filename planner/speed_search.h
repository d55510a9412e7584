// The fastest split that fits.
#ifndef PLIMSOLL_PLANNER_SPEED_SEARCH_H_
#define PLIMSOLL_PLANNER_SPEED_SEARCH_H_

#include <vector>

#include "planner/dealer.h"
#include "planner/lineup.h"
#include "planner/speed.h"
#include "planner/split.h"

namespace plimsoll {

// Starts from `fitting`, whose shares need not be dealt, and returns one that is at least as fast.
// Branch and bound: on a small cluster it runs to the end, and on a large one it stops after a
// fixed amount of work, having tried the most promising stages first.
Split FindFastest(Dealer& dealer, const SpeedModel& speed, const std::vector<Lineup>& lineups,
                  Split fitting);

// Moves layers between neighbouring stages to fill their devices more evenly, and to keep them off
// spill CPUs, where that costs no speed.
void EvenOut(Dealer& dealer, const SpeedModel& speed, Split& split);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_SPEED_SEARCH_H_
