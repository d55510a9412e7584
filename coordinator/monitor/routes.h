#ifndef PLIMSOLL_COORDINATOR_MONITOR_ROUTES_H_
#define PLIMSOLL_COORDINATOR_MONITOR_ROUTES_H_

#include <functional>
#include <vector>

#include "coordinator/api/http_server.h"
#include "coordinator/monitor/metrics.h"

namespace plimsoll {

// The status page, /status and /metrics. `metrics` must outlive them.
std::vector<HttpRoute> MonitorRoutes(const std::function<v1::GetStatusResponse()>& describe,
                                     const Metrics& metrics);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_MONITOR_ROUTES_H_
