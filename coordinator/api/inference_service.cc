#include "coordinator/api/inference_service.h"

#include "base/status.h"
#include "coordinator/api/inference_proto.h"
#include "coordinator/api/relay.h"
#include "coordinator/net/grpc_support.h"
#include "plimsoll/v1/inference.grpc.pb.h"

namespace plimsoll {
namespace {

class InferenceService final : public v1::Inference::Service {
 public:
  InferenceService(Engine& engine, Secret api_key)
      : engine_(engine), api_key_(std::move(api_key)) {}

  grpc::Status Generate(grpc::ServerContext* context, const v1::GenerateRequest* request,
                        grpc::ServerWriter<v1::GenerateResponse>* writer) override {
    return ToGrpc(Stream(*context, *request, *writer));
  }

  grpc::Status Chat(grpc::ServerContext* context, const v1::ChatRequest* request,
                    grpc::ServerWriter<v1::ChatResponse>* writer) override {
    return ToGrpc(Stream(*context, *request, *writer));
  }

  grpc::Status Tokenize(grpc::ServerContext* context, const v1::TokenizeRequest* request,
                        v1::TokenizeResponse* response) override {
    if (const absl::Status admitted = Admit(*context); !admitted.ok()) return ToGrpc(admitted);
    const Tokenizer& tokenizer = engine_.text().tokenizer;
    const bool special = !request->no_special();
    const auto ids =
        tokenizer.Encode(request->text(), {.add_special = special, .parse_special = special});
    if (!ids.ok()) return ToGrpc(WithContext(ids.status(), "text"));
    for (const int32_t id : *ids) {
      response->add_ids(id);
      response->add_pieces(std::string(tokenizer.Piece(id)));
    }
    return grpc::Status::OK;
  }

  grpc::Status GetModel(grpc::ServerContext* context, const v1::GetModelRequest*,
                        v1::GetModelResponse* response) override {
    if (const absl::Status admitted = Admit(*context); !admitted.ok()) return ToGrpc(admitted);
    const ModelInfo info = engine_.model_info();
    response->set_name(info.name);
    response->set_family(info.family);
    response->set_quantization(info.quantisation);
    response->set_parameters(info.parameters);
    response->set_vocab_size(info.vocab);
    response->set_context(info.context);
    response->set_trained_context(info.trained_context);
    response->set_has_chat_template(engine_.text().chat_template.has_value());
    response->set_ready(engine_.Readiness().ok());
    return grpc::Status::OK;
  }

 private:
  absl::Status Admit(const grpc::ServerContext& context) const {
    return Authenticate(context, api_key_, "API key");
  }

  template <typename Proto>
  absl::StatusOr<std::unique_ptr<Generation>> Begin(const Proto& proto, const std::string& id) {
    absl::StatusOr<Request> request = FromProto(proto);
    if (!request.ok()) {
      engine_.NoteUnreadable(id, request.status());
      return request.status();
    }
    request->id = id;
    auto generation = engine_.Generate(*request);
    if (!generation.ok()) return NameFieldAsIn(proto, generation.status());
    return generation;
  }

  template <typename Proto, typename Response>
  absl::Status Stream(grpc::ServerContext& context, const Proto& proto,
                      grpc::ServerWriter<Response>& writer) {
    RETURN_IF_ERROR(Admit(context));
    const std::string id = NewRequestId("grpc");
    context.AddInitialMetadata("x-request-id", id);
    ASSIGN_OR_RETURN(const std::unique_ptr<Generation> generation, Begin(proto, id));
    const absl::Status gone = Cancelled("the call was cancelled");
    return Relay(
        *generation, [&] { return context.IsCancelled() ? gone : absl::OkStatus(); },
        [&](const Event& event) {
          Response response;
          ToProto(event, response);
          if (generation->done()) ToProto(generation->usage(), *response.mutable_usage());
          return writer.Write(response) ? absl::OkStatus() : gone;
        });
  }

  Engine& engine_;
  const Secret api_key_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewInferenceService(Engine& engine, const Secret& api_key) {
  return std::make_unique<InferenceService>(engine, api_key);
}

}  // namespace plimsoll
