#include "coordinator/services/cluster_service.h"

#include "base/log.h"
#include "base/size.h"
#include "base/status.h"
#include "coordinator/core/coordinator.h"
#include "coordinator/registry/model_registry.h"
#include "coordinator/replica/plan_proto.h"
#include "coordinator/request/request.h"
#include "planner/make_plan.h"
#include "plimsoll/v1/cluster.pb.h"

namespace plimsoll {
namespace {

// Leaves `option` as it is when `text` is empty.
template <typename Parser, typename T>
absl::Status ParseField(std::string_view field, const std::string& text, Parser parse, T& option) {
  if (text.empty()) return absl::OkStatus();
  const auto parsed = parse(text);
  if (!parsed.ok()) return FieldError(field, Message(parsed.status()));
  option = *parsed;
  return absl::OkStatus();
}

absl::StatusOr<PlanOptions> OptionsOf(const v1::PlanRequest& request) {
  PlanOptions options{.spill = request.spill()};
  if (request.concurrency() != 0) options.concurrency = request.concurrency();
  options.concurrency_was_given = request.concurrency() != 0;
  RETURN_IF_ERROR(ParseField("context", request.context(), ParseContext, options.context));
  RETURN_IF_ERROR(ParseField("kv_type", request.kv_type(), ParseKvType, options.kv_type));
  RETURN_IF_ERROR(ParseField("objective", request.objective(), ParseObjective, options.objective));
  RETURN_IF_ERROR(ParseField("stages", request.stages(), ParseStages, options.stage_widths));
  RETURN_IF_ERROR(ParseField("reserve", request.reserve(), ParseSize, options.reserve_bytes));
  RETURN_IF_ERROR(
      ParseField("speculate", request.speculate(), ParseSpeculation, options.speculation));
  return options;
}

absl::StatusOr<v1::Plan> DryRun(const Coordinator& coordinator, const ModelRegistry& models,
                                const v1::PlanRequest& request, int64_t coordinator_bytes) {
  ASSIGN_OR_RETURN(const std::shared_ptr<const Model> model, models.ModelNamed(request.model()));
  ASSIGN_OR_RETURN(PlanOptions options, OptionsOf(request));
  options.coordinator_bytes = coordinator_bytes;
  const Cluster cluster = coordinator.cluster();
  if (cluster.devices.empty()) return FailedPrecondition("no worker has joined");
  ASSIGN_OR_RETURN(const Plan plan, MakePlan(model->spec, cluster, options));
  v1::Plan response;
  ToProto(plan, model->spec, cluster, &response);
  return response;
}

// Its one message comes when a load or an unload has ended.
class ChangeReply final : public Reply {
 public:
  using Writer = std::function<std::string(const std::string& warning)>;

  ChangeReply(ModelRegistry::Change change, Writer write)
      : change_(std::move(change)), write_(std::move(write)) {}

  absl::StatusOr<std::optional<ReplyPart>> Next() override {
    if (change_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return std::nullopt;
    RETURN_IF_ERROR(change_.get().status());
    return ReplyPart{absl::Cord(write_(*change_.get())), /*is_last=*/true};
  }
  bool is_stream() const override { return false; }

 private:
  const ModelRegistry::Change change_;
  const Writer write_;
};

ReplyOr AnswerLoad(ModelRegistry& models, CallInput input) {
  v1::LoadModelRequest request;
  RETURN_IF_ERROR(ParseMessage(input, request));
  ASSIGN_OR_RETURN(ModelRegistry::Change change, models.Load(request, std::move(input.wake)));
  return std::make_unique<ChangeReply>(
      std::move(change), [&models, name = request.name()](const std::string& warning) {
        v1::LoadModelResponse response;
        response.set_warning(Printable(warning));
        absl::StatusOr<v1::ModelStatus> model = models.Describe(name);
        if (model.ok() && model->name() == name) *response.mutable_model() = *std::move(model);
        return response.SerializeAsString();
      });
}

ReplyOr AnswerUnload(ModelRegistry& models, CallInput input) {
  v1::UnloadModelRequest request;
  RETURN_IF_ERROR(ParseMessage(input, request));
  ASSIGN_OR_RETURN(ModelRegistry::Change change,
                   models.Unload(request.name(), std::move(input.wake)));
  return std::make_unique<ChangeReply>(std::move(change), [](const std::string& warning) {
    v1::UnloadModelResponse response;
    response.set_warning(Printable(warning));
    return response.SerializeAsString();
  });
}

}  // namespace

RpcService ClusterService(Coordinator& coordinator, ModelRegistry& models,
                          int64_t coordinator_bytes) {
  const auto describe = [&coordinator](const v1::GetStatusRequest&) {
    return absl::StatusOr<v1::GetStatusResponse>(coordinator.Describe());
  };
  const auto plan = [&coordinator, &models, coordinator_bytes](const v1::PlanRequest& request) {
    return DryRun(coordinator, models, request, coordinator_bytes);
  };
  const auto list = [&coordinator](const v1::ListModelsRequest&) {
    return absl::StatusOr<v1::ListModelsResponse>(coordinator.ListModels());
  };
  return {{
      UnaryMethod<v1::GetStatusRequest>("/plimsoll.v1.Cluster/GetStatus", std::nullopt, describe),
      UnaryMethod<v1::PlanRequest>("/plimsoll.v1.Cluster/Plan", Lane::kPlanning, plan),
      UnaryMethod<v1::ListModelsRequest>("/plimsoll.v1.Cluster/ListModels", std::nullopt, list),
      {.path = "/plimsoll.v1.Cluster/LoadModel",
       .endpoint = {.respond = std::bind_front(AnswerLoad, std::ref(models)),
                    .lane = Lane::kModels},
       .needs_admin = true},
      {.path = "/plimsoll.v1.Cluster/UnloadModel",
       .endpoint = {.respond = std::bind_front(AnswerUnload, std::ref(models)),
                    .lane = Lane::kPlanning},
       .needs_admin = true},
  }};
}

}  // namespace plimsoll
