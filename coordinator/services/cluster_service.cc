#include "coordinator/services/cluster_service.h"

#include "base/size.h"
#include "base/status.h"
#include "coordinator/core/coordinator.h"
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

absl::StatusOr<v1::Plan> DryRun(const Coordinator& coordinator, const v1::PlanRequest& request,
                                int64_t coordinator_bytes) {
  ASSIGN_OR_RETURN(PlanOptions options, OptionsOf(request));
  options.coordinator_bytes = coordinator_bytes;
  const Cluster cluster = coordinator.cluster();
  if (cluster.devices.empty()) return FailedPrecondition("no worker has joined");
  ASSIGN_OR_RETURN(const Plan plan, MakePlan(coordinator.model(), cluster, options));
  v1::Plan response;
  ToProto(plan, coordinator.model(), cluster, &response);
  return response;
}

}  // namespace

RpcService ClusterService(Coordinator& coordinator, int64_t coordinator_bytes) {
  const auto describe = [&coordinator](const v1::GetStatusRequest&) {
    return absl::StatusOr<v1::GetStatusResponse>(coordinator.Describe());
  };
  const auto plan = [&coordinator, coordinator_bytes](const v1::PlanRequest& request) {
    return DryRun(coordinator, request, coordinator_bytes);
  };
  return {{
      UnaryMethod<v1::GetStatusRequest>("/plimsoll.v1.Cluster/GetStatus", std::nullopt, describe),
      UnaryMethod<v1::PlanRequest>("/plimsoll.v1.Cluster/Plan", Lane::kPlanning, plan),
  }};
}

}  // namespace plimsoll
