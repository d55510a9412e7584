#ifndef PLIMSOLL_COORDINATOR_MONITOR_OBSERVED_ENGINE_H_
#define PLIMSOLL_COORDINATOR_MONITOR_OBSERVED_ENGINE_H_

#include <memory>

#include "coordinator/monitor/metrics.h"
#include "coordinator/request/engine.h"

namespace plimsoll {

// `engine`, with each request measured as its client sees it, and logged in one line when it ends.
// It also holds each to its key's limits. `metrics` must outlive the result.
std::unique_ptr<Engine> Observed(std::unique_ptr<Engine> engine, RequestMetrics& metrics);

// Counts and logs a request that reached no engine.
void ReportUnreadable(const std::string& id, const absl::Status& why, RequestMetrics& metrics);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_MONITOR_OBSERVED_ENGINE_H_
