#ifndef PLIMSOLL_PLANNER_REPORT_MEMORY_CHART_H_
#define PLIMSOLL_PLANNER_REPORT_MEMORY_CHART_H_

#include <string>

#include "model/spec.h"
#include "planner/hardware/cluster.h"
#include "planner/plan.h"

namespace plimsoll {

// An <svg> element, styled by the HTML report: what the plan's devices need together at each
// context, against what they have.
std::string MemoryChart(const Plan& plan, const ModelSpec& model, const Cluster& cluster);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_REPORT_MEMORY_CHART_H_
