#ifndef PLIMSOLL_COORDINATOR_API_OPENAI_ROUTES_H_
#define PLIMSOLL_COORDINATOR_API_OPENAI_ROUTES_H_

#include <vector>

#include "coordinator/net/http/http_site.h"
#include "coordinator/request/engine_directory.h"

namespace plimsoll {

// Every HTTP API, and the health checks. `engines` must outlive the server that has them.
std::vector<HttpRoute> EngineRoutes(EngineDirectory& engines);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_OPENAI_ROUTES_H_
