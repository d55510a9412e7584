#ifndef PLIMSOLL_COORDINATOR_FORECAST_LATENCY_CHART_H_
#define PLIMSOLL_COORDINATOR_FORECAST_LATENCY_CHART_H_

#include <string>

#include "coordinator/forecast/traffic.h"

namespace plimsoll {

// "3.1 ms", "420 ms", "12.5 s"
std::string FormatLatency(double seconds);

// For the plan's page: the times to the first token and between tokens, against the rate.
std::string LatencyCharts(const Traffic& traffic, const TrafficResult& result);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_FORECAST_LATENCY_CHART_H_
