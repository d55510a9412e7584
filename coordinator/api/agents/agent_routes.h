#ifndef PLIMSOLL_COORDINATOR_API_AGENTS_AGENT_ROUTES_H_
#define PLIMSOLL_COORDINATOR_API_AGENTS_AGENT_ROUTES_H_

#include <vector>

#include "coordinator/net/http/http_site.h"
#include "coordinator/request/engine_directory.h"

namespace plimsoll {

// OpenAI's Responses API and Anthropic's Messages API. `engines` must outlive the server that has
// them.
std::vector<HttpRoute> AgentRoutes(EngineDirectory& engines);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_AGENTS_AGENT_ROUTES_H_
