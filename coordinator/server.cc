#include "coordinator/server.h"

#include "base/clock.h"
#include "base/status.h"
#include "coordinator/api/http_server.h"
#include "coordinator/api/inference_service.h"
#include "coordinator/core/cluster_engine.h"
#include "coordinator/monitor/observed_engine.h"
#include "coordinator/monitor/routes.h"
#include "coordinator/services/cluster_diagnostics.h"
#include "coordinator/services/cluster_service.h"
#include "coordinator/services/delivery_service.h"
#include "coordinator/services/doctor_service.h"
#include "coordinator/services/worker_service.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/grpcpp.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/impl/service_type.h"

namespace plimsoll {
namespace {

constexpr absl::Duration kTickPeriod = absl::Milliseconds(50);
// To the health service, the empty name means alive and this one ready.
constexpr char kReadinessService[] = "plimsoll.v1.Inference";

std::shared_ptr<grpc::ServerCredentials> CredentialsFor(const std::optional<ServerTls>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  // Clients share the port, so a certificate is asked for here and demanded by each worker's call.
  grpc::SslServerCredentialsOptions options(tls->worker_ca.empty()
                                                ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                                : GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls->worker_ca;
  options.pem_key_cert_pairs.push_back({tls->identity.key, tls->identity.chain});
  return grpc::SslServerCredentials(options);
}

Address AsSeenFromThisHost(Address listen) {
  if (listen.host == "0.0.0.0" || listen.host == "::") listen.host = "127.0.0.1";
  return listen;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Model model, TextModel text,
                                                      ServerOptions options) {
  std::unique_ptr<Server> server(new Server(std::move(model), std::move(text), std::move(options)));
  RETURN_IF_ERROR(server->Listen());
  server->timekeeper_ =
      std::jthread([self = server.get()](const std::stop_token& stop) { self->KeepTime(stop); });
  return server;
}

Server::Server(Model model, TextModel text, ServerOptions options)
    : model_(std::move(model)),
      text_(std::move(text)),
      options_(std::move(options)),
      gate_{options_.join_token, options_.tls && !options_.tls->worker_ca.empty(),
            options_.local_token},
      coordinator_(model_, options_.coordinator, MonotonicNow),
      engine_(Observed(NewClusterEngine(coordinator_, text_), metrics_)),
      // The links' speed chooses the split, unless that is forced.
      diagnostics_(std::make_unique<ClusterDiagnostics>(
          coordinator_, options_.coordinator.plan.stage_widths.empty())) {}

Server::~Server() {
  timekeeper_ = {};
  coordinator_.ShutDown();
  diagnostics_->ShutDown();
  http_.reset();
  // Long enough for the streams to deliver their errors.
  if (grpc_) grpc_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
}

absl::Status Server::Listen() {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  // Otherwise a second coordinator could bind the same port in silence.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // Finds a client whose host has vanished, so that its pages are freed.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
  const std::string asked = options_.listen.ToString();
  builder.AddListeningPort(asked, CredentialsFor(options_.tls), &options_.listen.port);
  if (options_.tls) {
    // The certificate need not name loopback, and this host need not have a worker's.
    local_address_ = {"127.0.0.1", 0};
    builder.AddListeningPort(local_address_.ToString(), grpc::InsecureServerCredentials(),
                             &local_address_.port);
  }
  services_.push_back(NewWorkerService(coordinator_, *diagnostics_, gate_));
  services_.push_back(NewDoctorService(*diagnostics_, gate_, options_.api_key));
  services_.push_back(NewDeliveryService(model_, gate_));
  services_.push_back(NewClusterService(coordinator_, options_.api_key));
  services_.push_back(NewInferenceService(*engine_, options_.api_key));
  for (const auto& service : services_) builder.RegisterService(service.get());
  grpc_ = builder.BuildAndStart();
  if (!grpc_) {
    return Unavailable(
        "cannot listen on {}: the port is in use, or the address is not this host's; choose "
        "another with --listen",
        asked);
  }
  if (!options_.tls) local_address_ = AsSeenFromThisHost(options_.listen);
  grpc_->GetHealthCheckService()->SetServingStatus(kReadinessService, false);

  if (options_.http) {
    const auto describe = [this] { return coordinator_.Describe(); };
    ASSIGN_OR_RETURN(http_, HttpServer::Start(*options_.http, *engine_, options_.api_key,
                                              MonitorRoutes(describe, metrics_),
                                              options_.tls ? &options_.tls->identity : nullptr));
    options_.http->port = http_->port();
  }
  return absl::OkStatus();
}

void Server::KeepTime(const std::stop_token& stop) {
  bool was_ready = false;
  while (!stop.stop_requested()) {
    coordinator_.Tick();
    const bool is_ready = coordinator_.Readiness().ok();
    if (std::exchange(was_ready, is_ready) != is_ready) {
      grpc_->GetHealthCheckService()->SetServingStatus(kReadinessService, is_ready);
    }
    coordinator_.AwaitChange(kTickPeriod);
  }
}

}  // namespace plimsoll
