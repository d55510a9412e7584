// The HTTP front end: OpenAI's API and the health checks.
#ifndef PLIMSOLL_COORDINATOR_API_HTTP_SERVER_H_
#define PLIMSOLL_COORDINATOR_API_HTTP_SERVER_H_

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "coordinator/net/secret.h"
#include "coordinator/request/engine.h"

namespace plimsoll {

class HttpExchange;
class TcpServer;
struct TlsIdentity;

struct HttpRoute {
  // An error that it returns without having answered is sent to the client.
  using Handler = std::function<absl::Status(HttpExchange&)>;

  std::string_view method;  // GET includes HEAD.
  std::string_view path;    // A final * matches the rest.
  Handler serve;
  bool needs_key = true;
  Handler ask_for_key;  // If set, answers in place of the usual 401.
};

class HttpServer {
 public:
  // Fails if the port is in use. `engine`, and what the routes refer to, must outlive the server.
  // With `tls` it speaks HTTPS.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const Address& address, Engine& engine,
                                                           const Secret& api_key,
                                                           std::vector<HttpRoute> more_routes = {},
                                                           const TlsIdentity* tls = nullptr);
  // Ends open requests with an error that can be retried, and returns promptly.
  ~HttpServer();

  int port() const;

 private:
  explicit HttpServer(std::unique_ptr<TcpServer> tcp);

  std::unique_ptr<TcpServer> tcp_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_HTTP_SERVER_H_
