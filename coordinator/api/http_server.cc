#include "coordinator/api/http_server.h"

#include <algorithm>
#include <exception>

#include "base/clock.h"
#include "base/log.h"
#include "base/status.h"
#include "coordinator/api/http_exchange.h"
#include "coordinator/api/openai_error.h"
#include "coordinator/api/openai_routes.h"
#include "coordinator/api/tcp_server.h"

namespace plimsoll {
namespace {

constexpr std::string_view kPlainText = "text/plain; charset=utf-8";

absl::Status ServeHealth(HttpExchange& exchange, Engine& engine) {
  engine.Readiness().IgnoreError();  // A coordinator that is deadlocked must not answer.
  return exchange.Respond({.content_type = kPlainText, .body = "ok\n"});
}

absl::Status ServeReadiness(HttpExchange& exchange, Engine& engine) {
  const absl::Status ready = engine.Readiness();
  return exchange.Respond({.status = ready.ok() ? 200 : 503,
                           .content_type = kPlainText,
                           .body = ready.ok() ? "ok\n" : Message(ready) + "\n"});
}

std::vector<HttpRoute> EngineRoutes(Engine& engine) {
  const auto with_engine = [&engine](absl::Status (*serve)(HttpExchange&, Engine&)) {
    return [&engine, serve](HttpExchange& exchange) { return serve(exchange, engine); };
  };
  return {
      {"GET", "/healthz", with_engine(ServeHealth), /*needs_key=*/false},
      {"GET", "/readyz", with_engine(ServeReadiness), /*needs_key=*/false},
      {"GET", "/v1/models", with_engine(ServeModelList)},
      {"GET", "/v1/models/*", with_engine(ServeModel)},
      {"POST", "/v1/chat/completions", with_engine(ServeChatCompletion)},
      {"POST", "/v1/completions", with_engine(ServeTextCompletion)},
  };
}

bool Matches(std::string_view pattern, std::string_view path) {
  return pattern.ends_with('*') ? path.starts_with(pattern.substr(0, pattern.size() - 1))
                                : path == pattern;
}

absl::Status Dispatch(HttpExchange& exchange, const std::vector<HttpRoute>& routes,
                      const Secret& api_key) {
  std::string_view path = exchange.path();
  if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  const auto route = std::ranges::find_if(
      routes, [path](const HttpRoute& known) { return Matches(known.path, path); });
  if (route == routes.end()) {
    return NotFound(
        "there is no {}; this server has /v1/chat/completions, /v1/completions and /v1/models",
        path);
  }
  const std::string_view offered = exchange.header("Authorization");
  if (route->needs_key && !api_key.Admits(offered)) {
    if (route->ask_for_key) return route->ask_for_key(exchange);
    return absl::UnauthenticatedError(
        fmt::format("the API key is {}; send it as the header 'Authorization: Bearer KEY'",
                    offered.empty() ? "missing" : "wrong"));
  }
  if (route->method != (exchange.method() == "HEAD" ? "GET" : exchange.method())) {
    HttpAnswer response = ErrorResponse(
        InvalidArgument("{} takes {}, not {}", path, route->method, exchange.method()));
    response.status = 405;
    response.headers.emplace_back("Allow", route->method);
    return exchange.Respond(response);
  }
  return route->serve(exchange);
}

void ServeRequests(Socket& socket, const std::vector<HttpRoute>& routes, const Secret& api_key) {
  std::string input;
  while (true) {
    HttpExchange exchange(socket, input);
    absl::Status status = exchange.ReadHead();
    const bool never_asked = absl::IsDeadlineExceeded(status) || absl::IsUnavailable(status);
    if (never_asked) return;
    if (status.ok()) status = Dispatch(exchange, routes, api_key);
    if (absl::IsCancelled(status)) return;
    if (!exchange.answered()) exchange.Respond(ErrorResponse(status)).IgnoreError();
    if (!exchange.reusable()) break;
  }
  socket.Drain(MonotonicNow() + absl::Seconds(10));
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const Address& address,
                                                              Engine& engine, const Secret& api_key,
                                                              std::vector<HttpRoute> more_routes,
                                                              const TlsIdentity* tls) {
  std::vector<HttpRoute> routes = EngineRoutes(engine);
  std::ranges::move(more_routes, std::back_inserter(routes));
  auto serve = [routes = std::move(routes), api_key](Socket& socket) {
    try {
      ServeRequests(socket, routes, api_key);
    } catch (const std::exception& error) {  // One request must not end everybody's.
      LogError("an HTTP connection failed: {}", error.what());
    }
  };
  auto tcp = TcpServer::Start(address, std::move(serve), tls);
  if (!tcp.ok()) {
    return absl::Status(tcp.status().code(),
                        Message(tcp.status()) + "; choose another address with --http");
  }
  return std::unique_ptr<HttpServer>(new HttpServer(*std::move(tcp)));
}

HttpServer::HttpServer(std::unique_ptr<TcpServer> tcp) : tcp_(std::move(tcp)) {}

HttpServer::~HttpServer() = default;

int HttpServer::port() const { return tcp_->port(); }

}  // namespace plimsoll
