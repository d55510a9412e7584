#include "cli/host/service_notifier.h"

#include <systemd/sd-daemon.h>

#include <utility>

#include "base/log.h"
#include "base/sleep.h"
#include "cli/terminal/signals.h"

namespace plimsoll {
namespace {

constexpr absl::Duration kPeriod = absl::Milliseconds(250);
constexpr absl::Duration kStartExtension = absl::Minutes(1);

void Notify(const std::string& message) { sd_notify(/*unset_environment=*/0, message.c_str()); }

void NotifyUntilStopped(const std::stop_token& stop, const std::function<ServiceState()>& observe) {
  if (sd_notify(/*unset_environment=*/0, "STATUS=starting") == 0) return;
  const bool has_watchdog = sd_watchdog_enabled(/*unset_environment=*/0, nullptr) > 0;
  std::string status;
  bool is_starting = true;
  bool is_stopping = false;
  do {
    const ServiceState state = observe();
    if (CaughtSignal() != 0 && !std::exchange(is_stopping, true)) Notify("STOPPING=1");
    // A line break in a host's name would otherwise start another assignment.
    if (std::exchange(status, state.status) != state.status) Notify("STATUS=" + Printable(status));
    if (is_starting && !is_stopping && state.is_ready) {
      is_starting = false;
      Notify("READY=1");
    }
    if (!state.is_alive || is_stopping) continue;
    if (is_starting) {
      Notify(fmt::format("EXTEND_TIMEOUT_USEC={}", absl::ToInt64Microseconds(kStartExtension)));
    } else if (has_watchdog) {
      Notify("WATCHDOG=1");
    }
  } while (SleepUnlessStopped(stop, kPeriod));
  if (!is_stopping) Notify("STOPPING=1");
}

}  // namespace

ServiceNotifier::ServiceNotifier(std::function<ServiceState()> observe)
    : thread_(NotifyUntilStopped, std::move(observe)) {}

}  // namespace plimsoll
