// A client of a running coordinator. Requests and responses are the messages of
// plimsoll/v1/*.proto.
#ifndef PLIMSOLL_CLIENT_CLIENT_H_
#define PLIMSOLL_CLIENT_CLIENT_H_

#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client_options.h"  // Beside this file, in the tree and when installed.
#include "plimsoll/v1/cluster.pb.h"
#include "plimsoll/v1/inference.pb.h"

namespace plimsoll {

struct StreamOptions {
  // A stop requested from any thread, the callback's included, ends the call with Cancelled.
  std::stop_token stop;
  // For the whole stream. Without one, a coordinator that stops answering is still noticed.
  absl::Duration timeout = absl::InfiniteDuration();
};

// Connects on the first call, and never through a proxy. Safe to use from many threads; copies
// share a connection. Unavailable, and ResourceExhausted for a full queue, are worth a retry.
// A wrong key is Unauthenticated, and a TLS handshake that fails is Unavailable.
class Client {
 public:
  explicit Client(ClientOptions options = {});

  // These block until the stream ends, and call `on_response` on the calling thread.
  absl::Status Generate(const v1::GenerateRequest& request,
                        const std::function<void(const v1::GenerateResponse&)>& on_response,
                        const StreamOptions& options = {}) const;
  absl::Status Chat(const v1::ChatRequest& request,
                    const std::function<void(const v1::ChatResponse&)>& on_response,
                    const StreamOptions& options = {}) const;

  absl::StatusOr<v1::EmbedResponse> Embed(const v1::EmbedRequest& request) const;
  absl::StatusOr<v1::RerankResponse> Rerank(const v1::RerankRequest& request) const;
  absl::StatusOr<v1::TokenizeResponse> Tokenize(const v1::TokenizeRequest& request) const;
  absl::StatusOr<v1::GetModelResponse> GetModel(const std::string& model = "") const;
  absl::StatusOr<v1::GetStatusResponse> GetStatus() const;
  absl::StatusOr<v1::Plan> Plan(const v1::PlanRequest& request) const;
  absl::StatusOr<v1::ListModelsResponse> ListModels() const;
  // These two need an administrator's key. They wait as long as it takes, whatever the timeout.
  absl::StatusOr<v1::LoadModelResponse> LoadModel(const v1::LoadModelRequest& request) const;
  absl::StatusOr<v1::UnloadModelResponse> UnloadModel(const std::string& name) const;

 private:
  class Connection;

  std::shared_ptr<const Connection> connection_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_CLIENT_CLIENT_H_
