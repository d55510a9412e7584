#ifndef PLIMSOLL_COORDINATOR_API_EMBEDDING_ROUTES_H_
#define PLIMSOLL_COORDINATOR_API_EMBEDDING_ROUTES_H_

#include <vector>

#include "coordinator/net/http/http_site.h"
#include "coordinator/request/engine_directory.h"

namespace plimsoll {

// OpenAI's /v1/embeddings, and /v1/rerank as Cohere and Jina have it. `engines` must outlive them.
std::vector<HttpRoute> EmbeddingRoutes(EngineDirectory& engines);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_EMBEDDING_ROUTES_H_
