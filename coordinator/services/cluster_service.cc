#include "coordinator/services/cluster_service.h"

#include "base/size.h"
#include "base/status.h"
#include "coordinator/core/coordinator.h"
#include "coordinator/deployment/plan_proto.h"
#include "coordinator/net/grpc_support.h"
#include "coordinator/request/request.h"
#include "planner/make_plan.h"
#include "plimsoll/v1/cluster.grpc.pb.h"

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
  RETURN_IF_ERROR(ParseField("context", request.context(), ParseContext, options.context));
  RETURN_IF_ERROR(ParseField("kv_type", request.kv_type(), ParseKvType, options.kv_type));
  RETURN_IF_ERROR(ParseField("objective", request.objective(), ParseObjective, options.objective));
  RETURN_IF_ERROR(ParseField("stages", request.stages(), ParseStages, options.stage_widths));
  RETURN_IF_ERROR(ParseField("reserve", request.reserve(), ParseSize, options.reserve_bytes));
  return options;
}

class ClusterService : public v1::Cluster::Service {
 public:
  ClusterService(Coordinator& coordinator, const Secret& api_key)
      : coordinator_(coordinator), api_key_(api_key) {}

  grpc::Status GetStatus(grpc::ServerContext* context, const v1::GetStatusRequest*,
                         v1::GetStatusResponse* response) override {
    const absl::Status admitted = Authenticate(*context, api_key_, "API key");
    if (admitted.ok()) *response = coordinator_.Describe();
    return ToGrpc(admitted);
  }

  grpc::Status Plan(grpc::ServerContext* context, const v1::PlanRequest* request,
                    v1::Plan* response) override {
    return ToGrpc([&] {
      RETURN_IF_ERROR(Authenticate(*context, api_key_, "API key"));
      ASSIGN_OR_RETURN(const PlanOptions options, OptionsOf(*request));
      const Cluster cluster = coordinator_.cluster();
      if (cluster.devices.empty()) return FailedPrecondition("no worker has joined");
      ASSIGN_OR_RETURN(const plimsoll::Plan plan, MakePlan(coordinator_.model(), cluster, options));
      ToProto(plan, coordinator_.model(), cluster, response);
      return absl::OkStatus();
    }());
  }

 private:
  Coordinator& coordinator_;
  const Secret& api_key_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewClusterService(Coordinator& coordinator, const Secret& api_key) {
  return std::make_unique<ClusterService>(coordinator, api_key);
}

}  // namespace plimsoll
