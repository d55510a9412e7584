#include "client/client.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/tls.h"
#include "grpcpp/channel.h"
#include "grpcpp/support/channel_arguments.h"
#include "plimsoll/v1/cluster.grpc.pb.h"
#include "plimsoll/v1/inference.grpc.pb.h"

namespace plimsoll {
namespace {

absl::StatusOr<std::shared_ptr<grpc::Channel>> Dial(const ClientOptions& options) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2'000);
  return NewChannel(options.address, options.tls, arguments);
}

}  // namespace

class Client::Connection {
 public:
  explicit Connection(ClientOptions options)
      : options_(std::move(options)), channel_(Dial(options_)) {}

  template <typename Stub, typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request, bool may_take_long = false) const {
    grpc::ClientContext context;
    absl::Status status =
        Prepare(context, may_take_long ? absl::InfiniteDuration() : options_.timeout);
    Response response;
    if (status.ok()) status = FromGrpc((Stub(*channel_).*method)(&context, request, &response));
    if (!status.ok()) return status;
    return response;
  }

  template <typename Method, typename Request, typename Response>
  absl::Status Stream(Method method, const Request& request,
                      const std::function<void(const Response&)>& on_response,
                      const StreamOptions& options) const {
    grpc::ClientContext context;
    if (absl::Status status = Prepare(context, options.timeout); !status.ok()) return status;
    const std::stop_callback cancel(options.stop, [&context] { context.TryCancel(); });
    v1::Inference::Stub stub(*channel_);
    const auto reader = (stub.*method)(&context, request);
    Response response;
    while (reader->Read(&response)) {
      if (!options.stop.stop_requested()) on_response(response);
    }
    const grpc::Status status = reader->Finish();
    if (options.stop.stop_requested()) return absl::CancelledError("stopped by the caller");
    return FromGrpc(status);
  }

 private:
  absl::Status Prepare(grpc::ClientContext& context, absl::Duration timeout) const {
    if (!channel_.ok()) return channel_.status();
    if (timeout != absl::InfiniteDuration()) {
      context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
    }
    const std::string key(absl::StripAsciiWhitespace(options_.api_key));
    // gRPC aborts the process on metadata that it cannot send.
    if (!std::ranges::all_of(key, absl::ascii_isprint)) {
      return absl::InvalidArgumentError("the API key must be printable ASCII");
    }
    if (!key.empty()) context.AddMetadata("authorization", "Bearer " + key);
    return absl::OkStatus();
  }

  absl::Status FromGrpc(const grpc::Status& status) const {
    const auto code = static_cast<absl::StatusCode>(status.error_code());
    const bool unreachable =
        (code == absl::StatusCode::kUnavailable || code == absl::StatusCode::kDeadlineExceeded) &&
        (*channel_)->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_READY;
    if (!unreachable) return {code, status.error_message()};
    return {code, absl::StrCat("no coordinator answers at ", options_.address,
                               "; check that `plimsoll serve` is running and that this is its "
                               "--listen address; ",
                               kTlsHint, " (", status.error_message(), ")")};
  }

  const ClientOptions options_;
  const absl::StatusOr<std::shared_ptr<grpc::Channel>> channel_;
};

Client::Client(ClientOptions options)
    : connection_(std::make_shared<Connection>(std::move(options))) {}

absl::Status Client::Generate(const v1::GenerateRequest& request,
                              const std::function<void(const v1::GenerateResponse&)>& on_response,
                              const StreamOptions& options) const {
  return connection_->Stream(&v1::Inference::Stub::Generate, request, on_response, options);
}

absl::Status Client::Chat(const v1::ChatRequest& request,
                          const std::function<void(const v1::ChatResponse&)>& on_response,
                          const StreamOptions& options) const {
  return connection_->Stream(&v1::Inference::Stub::Chat, request, on_response, options);
}

absl::StatusOr<v1::EmbedResponse> Client::Embed(const v1::EmbedRequest& request) const {
  return connection_->Call(&v1::Inference::Stub::Embed, request);
}

absl::StatusOr<v1::RerankResponse> Client::Rerank(const v1::RerankRequest& request) const {
  return connection_->Call(&v1::Inference::Stub::Rerank, request);
}

absl::StatusOr<v1::TokenizeResponse> Client::Tokenize(const v1::TokenizeRequest& request) const {
  return connection_->Call(&v1::Inference::Stub::Tokenize, request);
}

absl::StatusOr<v1::GetModelResponse> Client::GetModel(const std::string& model) const {
  v1::GetModelRequest request;
  request.set_model(model);
  return connection_->Call(&v1::Inference::Stub::GetModel, request);
}

absl::StatusOr<v1::GetStatusResponse> Client::GetStatus() const {
  return connection_->Call(&v1::Cluster::Stub::GetStatus, v1::GetStatusRequest());
}

absl::StatusOr<v1::Plan> Client::Plan(const v1::PlanRequest& request) const {
  return connection_->Call(&v1::Cluster::Stub::Plan, request);
}

absl::StatusOr<v1::ListModelsResponse> Client::ListModels() const {
  return connection_->Call(&v1::Cluster::Stub::ListModels, v1::ListModelsRequest());
}

absl::StatusOr<v1::LoadModelResponse> Client::LoadModel(const v1::LoadModelRequest& request) const {
  return connection_->Call(&v1::Cluster::Stub::LoadModel, request, /*may_take_long=*/true);
}

absl::StatusOr<v1::UnloadModelResponse> Client::UnloadModel(const std::string& name) const {
  v1::UnloadModelRequest request;
  request.set_name(name);
  return connection_->Call(&v1::Cluster::Stub::UnloadModel, request, /*may_take_long=*/true);
}

}  // namespace plimsoll
