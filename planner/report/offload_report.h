// What the reports say of weights that GPUs keep in host RAM.
#ifndef PLIMSOLL_PLANNER_REPORT_OFFLOAD_REPORT_H_
#define PLIMSOLL_PLANNER_REPORT_OFFLOAD_REPORT_H_

#include <string>
#include <vector>

#include "planner/report/report_parts.h"

namespace plimsoll {

// "in host RAM: 74-75 of 128 experts of a layer, 24.5 GiB; 8 threads". Empty if it has none there.
std::string DescribeOffload(const ModelSpec& model, const Placement& placement);

// None unless the plan offloads.
std::vector<Fact> OffloadFacts(const Plan& plan, const ModelSpec& model);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_REPORT_OFFLOAD_REPORT_H_
