#ifndef PLIMSOLL_COORDINATOR_MONITOR_ROUTES_H_
#define PLIMSOLL_COORDINATOR_MONITOR_ROUTES_H_

#include <functional>
#include <vector>

#include "coordinator/monitor/metrics.h"
#include "coordinator/net/http/http_site.h"

namespace plimsoll {

// The status page, /status and /metrics. `metrics` and `budget` must outlive them.
std::vector<HttpRoute> MonitorRoutes(const std::function<v1::GetStatusResponse()>& describe,
                                     const Metrics& metrics, const MemoryBudget& budget);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_MONITOR_ROUTES_H_
