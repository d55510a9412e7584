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
#include "coordinator/core/planner_thread.h"
#include "coordinator/monitor/metrics.h"
#include "coordinator/net/front_door.h"
#include "coordinator/net/http/web_guard.h"
#include "coordinator/net/secret.h"
#include "coordinator/net/server_tls.h"
#include "coordinator/request/engine.h"

namespace plimsoll {

class ClusterDiagnostics;
class HealthService;
class HttpServer;
class RpcServer;

struct ServerOptions {
  CoordinatorOptions coordinator;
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
  static absl::StatusOr<std::unique_ptr<Server>> Start(Model model, TextModel text,
                                                       ServerOptions options);
  // Fails the requests in progress. Every Generation of engine() must be gone by then.
  ~Server();

  Coordinator& coordinator() { return coordinator_; }
  Engine& engine() { return *engine_; }
  // As they were bound.
  const Address& grpc_address() const { return options_.listen; }
  const std::optional<Address>& http_address() const { return options_.http; }
  // Where the workers that this process starts join, in plain text.
  const Address& local_address() const { return local_address_; }

 private:
  Server(Model model, TextModel text, ServerOptions options);

  absl::Status ListenForGrpc();
  absl::Status ListenForHttp();
  void KeepTime(const std::stop_token& stop);

  const std::shared_ptr<const Model> shared_model_;  // The planner may outlive the server.
  const Model& model_ = *shared_model_;
  const TextModel text_;
  ServerOptions options_;
  std::promise<std::vector<Address>> bound_;  // For the gate.
  const WorkerGate gate_;
  Address local_address_;
  FrontDoor door_;  // Before the coordinator, which wakes requests through it.
  const std::unique_ptr<HealthService> health_;
  Coordinator coordinator_;
  // After the coordinator, to which they deliver.
  PlannerThread planner_;
  MaskThreads masks_;
  Metrics metrics_{options_.keys};
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<ClusterDiagnostics> diagnostics_;
  std::unique_ptr<RpcServer> grpc_;
  std::unique_ptr<HttpServer> http_;
  std::jthread timekeeper_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SERVER_H_
