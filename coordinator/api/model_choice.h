// From a call to the engine of the model that it names.
#ifndef PLIMSOLL_COORDINATOR_API_MODEL_CHOICE_H_
#define PLIMSOLL_COORDINATOR_API_MODEL_CHOICE_H_

#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "coordinator/net/endpoint.h"
#include "coordinator/request/engine_directory.h"

namespace plimsoll {

using EngineAnswer = std::function<ReplyOr(Engine&, CallInput&)>;
// Gives the body's `model`, without building the rest of it. Empty if it has none or is malformed,
// which the endpoint's own parser then reports.
using ModelNameReader = absl::StatusOr<std::string> (*)(const CallInput&);

absl::StatusOr<std::string> ModelNameInJson(const CallInput& call);

// A call of one with an `id_prefix` is a request, and is counted even if it cannot be read.
// `engines` must outlive it.
Endpoint EngineEndpoint(EngineDirectory& engines, std::string_view id_prefix, EngineAnswer answer,
                        ModelNameReader read_name = ModelNameInJson);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_MODEL_CHOICE_H_
