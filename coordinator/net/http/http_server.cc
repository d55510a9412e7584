#include "coordinator/net/http/http_server.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/status.h"
#include "coordinator/net/http/http_connection.h"

namespace plimsoll {

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(FrontDoor& door,
                                                              const Address& address, HttpSite site,
                                                              const TlsIdentity* tls) {
  std::unique_ptr<HttpServer> server(new HttpServer(door, std::move(site)));
  if (tls != nullptr) {
    ASSIGN_OR_RETURN(server->tls_, NewTlsContext(*tls));
  }
  const auto accept = [self = server.get()](int socket) { self->Accept(socket); };
  ASSIGN_OR_RETURN(server->listener_, Listener::Open(door, address, accept));
  server->address_ = server->listener_->address();
  return server;
}

HttpServer::HttpServer(FrontDoor& door, HttpSite site)
    : door_(door), site_(std::make_shared<const HttpSite>(std::move(site))) {}

HttpServer::~HttpServer() {
  listener_.reset();
  const absl::Time deadline = MonotonicNow() + absl::Milliseconds(500);
  bool is_answering = true;
  while (is_answering && MonotonicNow() < deadline) {
    door_.loop().Run([&] {
      is_answering = std::ranges::any_of(connections_,
                                         [](auto& entry) { return entry.first->is_answering(); });
    });
    if (is_answering) absl::SleepFor(absl::Milliseconds(10));
  }
  door_.loop().Run([this] {
    for (const auto& [key, connection] : std::exchange(connections_, {})) {
      connection->Stop(Unavailable("the coordinator is stopping"));
    }
  });
  door_.Flush();
}

void HttpServer::Serve(int socket) {
  door_.loop().Run([&] { Accept(socket); });
}

void HttpServer::Accept(int socket) {
  const auto connection = std::make_shared<HttpConnection>(
      door_, site_, ByteStream::Adopt(door_.loop(), socket, tls_),
      [this](HttpConnection& closed) { connections_.erase(&closed); });
  connections_[connection.get()] = connection;
  connection->Start();
}

}  // namespace plimsoll
