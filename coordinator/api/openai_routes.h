// The handlers under /v1. An error that one returns before it has answered is the caller's to send.
#ifndef PLIMSOLL_COORDINATOR_API_OPENAI_ROUTES_H_
#define PLIMSOLL_COORDINATOR_API_OPENAI_ROUTES_H_

#include "absl/status/status.h"
#include "coordinator/api/http_exchange.h"
#include "coordinator/request/engine.h"

namespace plimsoll {

absl::Status ServeModelList(HttpExchange& exchange, Engine& engine);
absl::Status ServeModel(HttpExchange& exchange, Engine& engine);
absl::Status ServeChatCompletion(HttpExchange& exchange, Engine& engine);
absl::Status ServeTextCompletion(HttpExchange& exchange, Engine& engine);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_OPENAI_ROUTES_H_
