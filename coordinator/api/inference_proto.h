// Between the messages of inference.proto and the engine's types.
#ifndef PLIMSOLL_COORDINATOR_API_INFERENCE_PROTO_H_
#define PLIMSOLL_COORDINATOR_API_INFERENCE_PROTO_H_

#include "absl/status/statusor.h"
#include "coordinator/request/request.h"
#include "plimsoll/v1/inference.pb.h"

namespace plimsoll {

absl::StatusOr<Request> FromProto(const v1::GenerateRequest& proto);
absl::StatusOr<Request> FromProto(const v1::ChatRequest& proto);
absl::StatusOr<EmbedRequest> FromProto(const v1::EmbedRequest& proto);
absl::StatusOr<EmbedRequest> FromProto(const v1::RerankRequest& proto);

// An error of the engine's, with its field named as in `proto`.
absl::Status NameFieldAsIn(const v1::GenerateRequest& proto, const absl::Status& status);
absl::Status NameFieldAsIn(const v1::ChatRequest& proto, const absl::Status& status);

void ToProto(const Event& event, v1::GenerateResponse& proto);
void ToProto(const Event& event, v1::ChatResponse& proto);
void ToProto(const Usage& usage, v1::Usage& proto);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_INFERENCE_PROTO_H_
