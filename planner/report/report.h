// A plan as people read it.
#ifndef PLIMSOLL_PLANNER_REPORT_REPORT_H_
#define PLIMSOLL_PLANNER_REPORT_REPORT_H_

#include <string>
#include <vector>

#include "model/spec.h"
#include "planner/hardware/cluster.h"
#include "planner/plan.h"
#include "planner/report/report_parts.h"

namespace plimsoll {

struct ReportStyle {
  bool colour = false;  // ANSI escapes.
};

// Something that a report says before the plan.
struct ReportSection {
  std::string heading;
  std::vector<Fact> facts;
  // What follows the facts in each kind of report, ready to be written.
  std::string text;
  std::string html;
};

// For a terminal. Ends with a newline.
std::string TextReport(const Plan& plan, const ModelSpec& model, const Cluster& cluster,
                       ReportStyle style, const std::vector<ReportSection>& opening = {});

// One self-contained page.
std::string HtmlReport(const Plan& plan, const ModelSpec& model, const Cluster& cluster,
                       const std::vector<ReportSection>& opening = {});

// Two lines, with no newline after the second: the split, the context and the speed, or the problem
// and the advice.
std::string Summary(const Plan& plan, const ModelSpec& model, const Cluster& cluster);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_REPORT_REPORT_H_
