// A plan as people read it.
#ifndef PLIMSOLL_PLANNER_REPORT_REPORT_H_
#define PLIMSOLL_PLANNER_REPORT_REPORT_H_

#include <string>

#include "model/spec.h"
#include "planner/hardware/cluster.h"
#include "planner/plan.h"

namespace plimsoll {

struct ReportStyle {
  bool colour = false;  // ANSI escapes.
};

// For a terminal. Ends with a newline.
std::string TextReport(const Plan& plan, const ModelSpec& model, const Cluster& cluster,
                       ReportStyle style);

// One self-contained page.
std::string HtmlReport(const Plan& plan, const ModelSpec& model, const Cluster& cluster);

// Two lines, with no newline after the second: the split, the context and the speed, or the problem
// and the advice.
std::string Summary(const Plan& plan, const ModelSpec& model, const Cluster& cluster);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_REPORT_REPORT_H_
