#ifndef PLIMSOLL_PLANNER_REPORT_SPEED_CHART_H_
#define PLIMSOLL_PLANNER_REPORT_SPEED_CHART_H_

#include <string>

#include "planner/plan.h"

namespace plimsoll {

// An <svg> element, styled by the HTML report: one stream's speed as its context fills. The plan
// must fit.
std::string SpeedChart(const Plan& plan);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_REPORT_SPEED_CHART_H_
