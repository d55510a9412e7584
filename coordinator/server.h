// A running coordinator: its clock, its threads for plans and masks, and its gRPC and HTTP
// listeners.
#ifndef PLIMSOLL_COORDINATOR_SERVER_H_
#define PLIMSOLL_COORDINATOR_SERVER_H_

#include <future>
#include <memory>
#include <optional>
#include <thread>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "coordinator/core/coordinator.h"
#include "coordinator/core/mask_threads.h"
#include "coordinator/core/planner_threads.h"
#include "coordinator/monitor/metrics.h"
#include "coordinator/net/front_door.h"
#include "coordinator/net/http/web_guard.h"
#include "coordinator/net/secret.h"
#include "coordinator/net/server_tls.h"
#include "coordinator/registry/model_registry.h"

namespace plimsoll {

class ClusterDiagnostics;
class HealthService;
class HttpServer;
class RpcServer;

struct ServerModels {
  std::vector<OpenedModel> opened;  // To start with.
  ModelOpener open;                 // For `plimsoll load`.
  SavedModels saved;
};

struct ServerOptions {
  Address listen;
  std::optional<Address> http;
  std::optional<ServerTls> tls;  // Of both.
  Secret join_token;
  Secret local_token;  // See WorkerGate.
  ApiKeys keys;
  WebGuard web_guard;
  int64_t request_memory = kDefaultRequestMemory;  // The server adds it to its plans.
  bool admits_strangers = false;                   // See WorkerGate.
};

class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(ServerModels models, ServerOptions options);
  // Fails the requests in progress. Every Generation of engine() must be gone by then.
  ~Server();

  Coordinator& coordinator() { return coordinator_; }
  ModelRegistry& models() { return models_; }
  // The first model's, for a command that serves one and never unloads it.
  Engine& engine() { return **models_.Find(""); }
  // As they were bound.
  const Address& grpc_address() const { return options_.listen; }
  const std::optional<Address>& http_address() const { return options_.http; }
  // Where the workers that this process starts join, in plain text.
  const Address& local_address() const { return local_address_; }

 private:
  Server(ServerModels& models, ServerOptions options);

  absl::Status ListenForGrpc();
  absl::Status ListenForHttp();
  void KeepTime(const std::stop_token& stop);
  void FinishChanges(const std::stop_token& stop);

  ServerOptions options_;
  std::promise<std::vector<Address>> bound_;  // For the gate.
  const WorkerGate gate_;
  Address local_address_;
  FrontDoor door_;  // Before the coordinator, which wakes requests through it.
  const std::unique_ptr<HealthService> health_;
  Coordinator coordinator_;
  // After the coordinator, to which they deliver.
  PlannerThreads planner_;
  MaskThreads masks_;
  Metrics metrics_{options_.keys};
  ModelRegistry models_;
  std::unique_ptr<ClusterDiagnostics> diagnostics_;
  std::unique_ptr<RpcServer> grpc_;
  std::unique_ptr<HttpServer> http_;
  std::jthread timekeeper_;
  std::jthread registrar_;  // It waits for the disk, which heartbeats must not.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SERVER_H_
