#include "coordinator/api/inference_service.h"

#include <utility>

#include "base/status.h"
#include "coordinator/api/inference_proto.h"
#include "coordinator/api/model_choice.h"
#include "coordinator/api/vectors_reply.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"

namespace plimsoll {
namespace {

// As protobuf does, it takes the last if the field comes more than once.
template <typename Proto>
absl::StatusOr<std::string> ModelNameInMessage(const CallInput& call) {
  using Wire = google::protobuf::internal::WireFormatLite;
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(call.body.data()),
                                               static_cast<int>(call.body.size()));
  const uint32_t wanted = Wire::MakeTag(Proto::kModelFieldNumber, Wire::WIRETYPE_LENGTH_DELIMITED);
  std::string name;
  while (const uint32_t tag = input.ReadTag()) {
    if (!(tag == wanted ? Wire::ReadBytes(&input, &name) : Wire::SkipField(&input, tag))) return "";
  }
  return name;
}

// One message for each event.
template <typename Response>
class MessageStream final : public Reply {
 public:
  explicit MessageStream(std::unique_ptr<Generation> generation)
      : generation_(std::move(generation)) {}

  absl::StatusOr<std::optional<ReplyPart>> Next() override {
    ASSIGN_OR_RETURN(const std::optional<Event> event, generation_->Next(absl::ZeroDuration()));
    if (!event) return std::nullopt;
    Response response;
    ToProto(*event, response);
    if (generation_->done()) ToProto(generation_->usage(), *response.mutable_usage());
    return ReplyPart{absl::Cord(response.SerializeAsString()), generation_->done()};
  }
  bool is_stream() const override { return true; }
  int64_t backlog_bytes() const override { return generation_->backlog_bytes(); }

 private:
  const std::unique_ptr<Generation> generation_;
};

template <typename Proto, typename Response>
RpcMethod GeneratingMethod(const char* path, EngineDirectory& engines) {
  const auto respond = [](Engine& engine, CallInput& input) -> ReplyOr {
    Proto proto;
    const absl::Status parsed = ParseMessage(input, proto);
    absl::StatusOr<Request> request = parsed.ok() ? FromProto(proto) : parsed;
    if (!request.ok()) {
      engine.NoteUnreadable(input.id, request.status());
      return request.status();
    }
    request->id = input.id;
    request->on_progress = std::move(input.wake);
    request->may_compile = input.may_compile;
    request->account = input.account;
    auto generation = engine.Generate(*request);
    if (!generation.ok()) return NameFieldAsIn(proto, generation.status());
    return std::make_unique<MessageStream<Response>>(*std::move(generation));
  };
  return {path, EngineEndpoint(engines, "grpc", respond, ModelNameInMessage<Proto>)};
}

void AddValues(const std::vector<float>& values, v1::EmbedResponse& response) {
  response.add_embeddings()->mutable_values()->Add(values.begin(), values.end());
}

void AddValues(const std::vector<float>& values, v1::RerankResponse& response) {
  response.add_scores(values.front());
}

// Each input's values are a message of their own. Messages that are joined read as one.
template <typename Response>
VectorsFormat JoinedResponses() {
  const auto item = [](int /*index*/, const std::vector<float>& values) {
    Response part;
    AddValues(values, part);
    return part.SerializeAsString();
  };
  const auto whole = [](std::vector<std::string> items, const Usage& usage) {
    Response last;
    ToProto(usage, *last.mutable_usage());
    absl::Cord reply;
    for (std::string& part : items) reply.Append(std::move(part));
    reply.Append(last.SerializeAsString());
    return reply;
  };
  return {.bytes_per_value = sizeof(float), .item = item, .whole = whole};
}

template <typename Proto, typename Response>
RpcMethod VectorsMethod(const char* path, std::string_view inputs_name, EngineDirectory& engines) {
  const auto respond = [inputs_name](Engine& engine, CallInput& input) -> ReplyOr {
    Proto proto;
    const absl::Status parsed = ParseMessage(input, proto);
    absl::StatusOr<EmbedRequest> request = parsed.ok() ? FromProto(proto) : parsed;
    if (!request.ok()) {
      engine.NoteUnreadable(input.id, request.status());
      return request.status();
    }
    ReplyOr reply =
        NewVectorsReply(engine, *std::move(request), JoinedResponses<Response>(), input);
    return reply.ok() ? std::move(reply) : NameInputs(reply.status(), inputs_name);
  };
  return {path, EngineEndpoint(engines, "grpc", respond, ModelNameInMessage<Proto>)};
}

ReplyOr Tokenize(const Engine& engine, CallInput& input) {
  const Tokenizer& tokenizer = engine.text().tokenizer;
  v1::TokenizeRequest request;
  RETURN_IF_ERROR(ParseMessage(input, request));
  RETURN_IF_ERROR(input.budget.CheckWork(BytesToTokenize(request.text().size())));
  const bool special = !request.no_special();
  const auto ids =
      tokenizer.Encode(request.text(), {.add_special = special, .parse_special = special});
  if (!ids.ok()) return WithContext(ids.status(), "text");
  // Messages that are joined read as one, and a piece takes 20 times less once it is serialised.
  constexpr int kTokensAtOnce = 4096;
  absl::Cord reply;
  v1::TokenizeResponse part;
  for (const int32_t& id : *ids) {
    part.add_ids(id);
    part.add_pieces(std::string(tokenizer.Piece(id)));
    if (part.ids_size() < kTokensAtOnce && &id != &ids->back()) continue;
    reply.Append(part.SerializeAsString());
    part.Clear();
  }
  return WholeReply(std::move(reply), input.budget);
}

absl::StatusOr<v1::GetModelResponse> DescribeModel(EngineDirectory& engines,
                                                   const v1::GetModelRequest& request) {
  ASSIGN_OR_RETURN(const std::shared_ptr<const Engine> found, engines.Find(request.model()));
  const Engine& engine = *found;
  const ModelInfo info = engine.model_info();
  v1::GetModelResponse response;
  response.set_name(info.name);
  response.set_family(info.family);
  response.set_quantization(info.quantisation);
  response.set_parameters(info.parameters);
  response.set_vocab_size(info.vocab);
  response.set_context(info.context);
  response.set_trained_context(info.trained_context);
  response.set_has_chat_template(engine.text().chat_template.has_value());
  response.set_ready(engine.Readiness().ok());
  return response;
}

}  // namespace

RpcService InferenceService(EngineDirectory& engines) {
  return {{
      GeneratingMethod<v1::GenerateRequest, v1::GenerateResponse>("/plimsoll.v1.Inference/Generate",
                                                                  engines),
      GeneratingMethod<v1::ChatRequest, v1::ChatResponse>("/plimsoll.v1.Inference/Chat", engines),
      VectorsMethod<v1::EmbedRequest, v1::EmbedResponse>("/plimsoll.v1.Inference/Embed", "inputs",
                                                         engines),
      VectorsMethod<v1::RerankRequest, v1::RerankResponse>("/plimsoll.v1.Inference/Rerank",
                                                           "documents", engines),
      {"/plimsoll.v1.Inference/Tokenize",
       EngineEndpoint(engines, "", Tokenize, ModelNameInMessage<v1::TokenizeRequest>)},
      UnaryMethod<v1::GetModelRequest>(
          "/plimsoll.v1.Inference/GetModel", std::nullopt,
          [&engines](const auto& request) { return DescribeModel(engines, request); }),
  }};
}

}  // namespace plimsoll
