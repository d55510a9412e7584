// A worker's port for probes. It needs no key, and says only what its own devices are doing.
#ifndef PLIMSOLL_CLI_HOST_HEALTH_SERVER_H_
#define PLIMSOLL_CLI_HOST_HEALTH_SERVER_H_

#include <functional>
#include <memory>

#include "cli/host/service_notifier.h"
#include "coordinator/net/http/http_server.h"

namespace plimsoll {

inline constexpr int kDefaultHealthPort = 7490;

struct HealthServer {
  FrontDoor door{kLeastRequestMemory};
  std::unique_ptr<HttpServer> http;
};

// GET /healthz and /readyz answer 200 or 503, with the status as text. `observe` is called on the
// server's thread.
absl::StatusOr<std::unique_ptr<HealthServer>> StartHealthServer(
    const Address& address, const std::function<ServiceState()>& observe);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_HOST_HEALTH_SERVER_H_
