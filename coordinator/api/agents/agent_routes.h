#ifndef PLIMSOLL_COORDINATOR_API_AGENTS_AGENT_ROUTES_H_
#define PLIMSOLL_COORDINATOR_API_AGENTS_AGENT_ROUTES_H_

#include <vector>

#include "coordinator/net/http/http_site.h"
#include "coordinator/request/engine.h"

namespace plimsoll {

// OpenAI's Responses API and Anthropic's Messages API. `engine` must outlive the server that has
// them.
std::vector<HttpRoute> AgentRoutes(Engine& engine);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_AGENTS_AGENT_ROUTES_H_
