// What a daemon tells systemd: readiness, a line of status, and that it is still at work.
#ifndef PLIMSOLL_CLI_HOST_SERVICE_NOTIFIER_H_
#define PLIMSOLL_CLI_HOST_SERVICE_NOTIFIER_H_

#include <functional>
#include <string>
#include <thread>

#include "absl/time/time.h"

namespace plimsoll {

// How long a daemon may finish its work after SIGTERM: within the 30 seconds that Kubernetes allows
// by default.
inline constexpr absl::Duration kDrainTimeout = absl::Seconds(25);

struct ServiceState {
  bool is_alive = false;  // Only then is the watchdog fed, or the time to start extended.
  bool is_ready = false;
  std::string status;
};

// Does nothing unless a service manager started this process. Announces stopping on a stop signal,
// or else when destroyed.
class ServiceNotifier {
 public:
  // `observe` is called several times a second, on a thread of the notifier's. If it blocks, the
  // watchdog goes hungry.
  explicit ServiceNotifier(std::function<ServiceState()> observe);

 private:
  std::jthread thread_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_HOST_SERVICE_NOTIFIER_H_
