#ifndef PLIMSOLL_COORDINATOR_API_TOKEN_ROUTES_H_
#define PLIMSOLL_COORDINATOR_API_TOKEN_ROUTES_H_

#include <vector>

#include "coordinator/net/http/http_site.h"
#include "coordinator/request/engine_directory.h"

namespace plimsoll {

// /tokenize and /detokenize, which take the fields of both llama.cpp and vLLM, and answer with
// both. `engines` must outlive the server that has them.
std::vector<HttpRoute> TokenRoutes(EngineDirectory& engines);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_TOKEN_ROUTES_H_
