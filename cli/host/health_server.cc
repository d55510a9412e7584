#include "cli/host/health_server.h"

#include <utility>

#include "base/clock.h"
#include "coordinator/api/http_exchange.h"

namespace plimsoll {
namespace {

HttpAnswer AnswerTo(std::string_view path, const ServiceState& state) {
  HttpAnswer answer{.content_type = "text/plain", .body = state.status + "\n"};
  if (path == "/healthz") {
    answer.status = state.is_alive ? 200 : 503;
  } else if (path == "/readyz") {
    answer.status = state.is_ready ? 200 : 503;
  } else {
    answer.status = 404;
    answer.body = "a worker has only /healthz and /readyz\n";
  }
  return answer;
}

}  // namespace

absl::StatusOr<std::unique_ptr<TcpServer>> StartHealthServer(
    const Address& address, std::function<ServiceState()> observe) {
  return TcpServer::Start(address, [observe = std::move(observe)](Socket& socket) {
    std::string input;
    while (true) {
      HttpExchange exchange(socket, input);
      if (!exchange.ReadHead().ok()) return;
      exchange.Respond(AnswerTo(exchange.path(), observe())).IgnoreError();
      if (!exchange.reusable()) break;
    }
    socket.Drain(MonotonicNow() + absl::Seconds(1));
  });
}

}  // namespace plimsoll
