// What `plan --rate` and `bench --rate` print.
#ifndef PLIMSOLL_COORDINATOR_FORECAST_TRAFFIC_REPORT_H_
#define PLIMSOLL_COORDINATOR_FORECAST_TRAFFIC_REPORT_H_

#include <string>
#include <vector>

#include "coordinator/forecast/traffic_plan.h"
#include "planner/report/report.h"

namespace plimsoll {
namespace v1 {
class TrafficReport;
}  // namespace v1

// "Meets the load", or that it does not.
std::string TrafficVerdict(bool meets);
// The load, its latencies and the highest rate.
std::vector<Fact> TrafficFacts(const Traffic& traffic, const TrafficResult& result);
// Those, with what was chosen, the advice and the charts.
ReportSection TrafficSection(const Traffic& traffic, const TrafficPlan& plan);

// Each fills an empty message.
void ToProto(const Traffic& traffic, const TrafficResult& result, v1::TrafficReport* out);
void ToProto(const Traffic& traffic, const TrafficPlan& plan, v1::TrafficReport* out);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_FORECAST_TRAFFIC_REPORT_H_
