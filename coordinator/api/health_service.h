// gRPC's standard health service. gRPC's own would take in a whole message from anybody.
#ifndef PLIMSOLL_COORDINATOR_API_HEALTH_SERVICE_H_
#define PLIMSOLL_COORDINATOR_API_HEALTH_SERVICE_H_

#include <functional>
#include <list>
#include <mutex>

#include "coordinator/net/rpc/rpc_server.h"

namespace plimsoll {

// The empty service name means alive, and plimsoll.v1.Inference ready. Safe to use from any thread.
class HealthService {
 public:
  void SetReady(bool is_ready);
  // This must outlive the server that has it.
  RpcService Methods();

 private:
  class Watch;

  std::mutex mutex_;
  bool is_ready_ = false;
  std::list<std::function<void()>> watchers_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_HEALTH_SERVICE_H_
