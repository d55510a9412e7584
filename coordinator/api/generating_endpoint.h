// The steps that every HTTP route takes from a JSON body to the engine.
#ifndef PLIMSOLL_COORDINATOR_API_GENERATING_ENDPOINT_H_
#define PLIMSOLL_COORDINATOR_API_GENERATING_ENDPOINT_H_

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/status.h"
#include "coordinator/api/json_input.h"
#include "coordinator/api/model_choice.h"
#include "coordinator/api/openai_request.h"
#include "coordinator/net/endpoint.h"
#include "coordinator/request/engine.h"
#include "nlohmann/json.hpp"

namespace plimsoll {

// Takes the call's body, and parses it if the budget has room for `copies` of the document.
absl::StatusOr<Json> TakeJsonBody(CallInput& call, int copies);

template <typename T>
using BodyReader = absl::StatusOr<T> (*)(const JsonField&);

// The body is freed on return, before the prompt is tokenised.
template <typename T>
absl::StatusOr<T> ReadBody(CallInput& call, BodyReader<T> read, int copies = 1) {
  ASSIGN_OR_RETURN(const Json json, TakeJsonBody(call, copies));
  return read(JsonField(json));
}

// The same, for a request that the log and the metrics count even if it cannot be read.
template <typename T>
absl::StatusOr<T> ReadOrNote(Engine& engine, CallInput& call, BodyReader<T> read, int copies = 1) {
  absl::StatusOr<T> request = ReadBody(call, read, copies);
  if (!request.ok()) engine.NoteUnreadable(call.id, request.status());
  return request;
}

// Gives `request` the call's id, and starts all of its prompts or none. Here and in TokenizePrompt,
// an error names its field as the client did.
absl::StatusOr<std::unique_ptr<Generation>> BeginGeneration(Engine& engine, const CallInput& call,
                                                            CompletionRequest& request);

// The tokens of the first prompt.
absl::StatusOr<std::vector<int32_t>> TokenizePrompt(const Engine& engine,
                                                    CompletionRequest request);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_GENERATING_ENDPOINT_H_
