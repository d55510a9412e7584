#include "coordinator/server.h"

#include "base/clock.h"
#include "base/status.h"
#include "coordinator/api/health_service.h"
#include "coordinator/api/inference_service.h"
#include "coordinator/api/openai_error.h"
#include "coordinator/api/openai_routes.h"
#include "coordinator/monitor/routes.h"
#include "coordinator/net/grpc_support.h"
#include "coordinator/net/http/http_server.h"
#include "coordinator/services/cluster_diagnostics.h"
#include "coordinator/services/cluster_service.h"
#include "coordinator/services/delivery_service.h"
#include "coordinator/services/doctor_service.h"
#include "coordinator/services/worker_service.h"
#include "grpcpp/impl/service_type.h"

namespace plimsoll {
namespace {

constexpr absl::Duration kTickPeriod = absl::Milliseconds(50);

absl::Status SuggestFlag(const absl::Status& status, std::string_view flag) {
  if (status.ok()) return status;
  return {status.code(), fmt::format("{}; choose another address with {}", Message(status), flag)};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(ServerModels models, ServerOptions options) {
  std::unique_ptr<Server> server(new Server(models, std::move(options)));
  RETURN_IF_ERROR(server->models_.Start(std::move(models.opened)));
  RETURN_IF_ERROR(SuggestFlag(server->ListenForGrpc(), "--listen"));
  RETURN_IF_ERROR(SuggestFlag(server->ListenForHttp(), "--http"));
  server->timekeeper_ =
      std::jthread([self = server.get()](const std::stop_token& stop) { self->KeepTime(stop); });
  server->registrar_ = std::jthread(
      [self = server.get()](const std::stop_token& stop) { self->FinishChanges(stop); });
  return server;
}

Server::Server(ServerModels& models, ServerOptions options)
    : options_(std::move(options)),
      gate_{options_.join_token, options_.tls && !options_.tls->worker_ca.empty(),
            options_.local_token, options_.admits_strangers, bound_.get_future().share()},
      door_(options_.request_memory),
      health_(std::make_unique<HealthService>()),
      coordinator_(
          MonotonicNow, [this](PlanQuery query) { planner_.Ask(std::move(query)); },
          [this](MaskOrder order) { masks_.Order(std::move(order)); },
          [this](AllotmentQuery query) { planner_.Ask(std::move(query)); }),
      planner_([this](PlanAnswer answer) { coordinator_.OnPlanned(std::move(answer)); },
               [this](AllotmentAnswer answer) { coordinator_.OnAllotted(std::move(answer)); }),
      masks_([this](MadeMask made) { coordinator_.OnMaskMade(std::move(made)); }),
      models_(coordinator_, metrics_, door_.budget(), options_.request_memory,
              std::move(models.open), std::move(models.saved)),
      // The links' speed chooses the split, unless that is forced.
      diagnostics_(std::make_unique<ClusterDiagnostics>(
          coordinator_,
          models.opened.size() != 1 || models.opened[0].options.plan.stage_widths.empty())) {}

Server::~Server() {
  registrar_.request_stop();  // So that their last waits overlap.
  timekeeper_ = {};
  registrar_ = {};
  coordinator_.ShutDown();
  diagnostics_->ShutDown();
  health_->SetReady(false);
  http_.reset();
  grpc_.reset();
}

absl::Status Server::ListenForGrpc() {
  const RpcServerOptions options{
      .listen = options_.listen,
      .tls = options_.tls,
      .keys = options_.keys,
      .services = {InferenceService(models_),
                   ClusterService(coordinator_, models_,
                                  PlanOptions().coordinator_bytes + options_.request_memory),
                   DoctorService(*diagnostics_, gate_), health_->Methods()},
      .workers_services = {NewWorkerService(coordinator_, *diagnostics_, gate_),
                           NewDeliveryService(std::bind_front(&ModelRegistry::DeliveryOf, &models_),
                                              gate_)},
      .is_worker = [this](const grpc::ServerContextBase& context) {
        return AuthenticateWorker(context, gate_).ok();
      }};
  ASSIGN_OR_RETURN(grpc_, RpcServer::Start(door_, options));
  options_.listen = grpc_->address();
  local_address_ = grpc_->local_address();
  bound_.set_value({options_.listen, local_address_});
  return absl::OkStatus();
}

absl::Status Server::ListenForHttp() {
  if (!options_.http) return absl::OkStatus();
  HttpSite site{EngineRoutes(models_), ErrorResponse, options_.keys, options_.web_guard};
  const auto describe = [this] { return coordinator_.Describe(); };
  std::ranges::move(MonitorRoutes(describe, metrics_, door_.budget()),
                    std::back_inserter(site.routes));
  ASSIGN_OR_RETURN(http_, HttpServer::Start(door_, *options_.http, std::move(site),
                                            options_.tls ? &options_.tls->identity : nullptr));
  options_.http = http_->address();
  return absl::OkStatus();
}

void Server::KeepTime(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    coordinator_.Tick();
    health_->SetReady(coordinator_.Readiness().ok());
    coordinator_.AwaitChange(kTickPeriod);
  }
}

void Server::FinishChanges(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    models_.Poll();
    coordinator_.AwaitChange(kTickPeriod);
  }
}

}  // namespace plimsoll
