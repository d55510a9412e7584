#ifndef PLIMSOLL_COORDINATOR_NET_HTTP_HTTP_SERVER_H_
#define PLIMSOLL_COORDINATOR_NET_HTTP_HTTP_SERVER_H_

#include <map>
#include <memory>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "coordinator/net/http/byte_stream.h"
#include "coordinator/net/http/http_site.h"
#include "coordinator/net/listener.h"

namespace plimsoll {

class HttpConnection;

// Serves a site on a door's event loop. Its own functions are for any other thread.
class HttpServer {
 public:
  // `door`, and what the routes refer to, must outlive the server. With `tls` it speaks HTTPS.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(FrontDoor& door, const Address& address,
                                                           HttpSite site,
                                                           const TlsIdentity* tls = nullptr);
  // Gives the answers under way a moment, and ends the rest with an error that can be retried.
  ~HttpServer();

  const Address& address() const { return address_; }
  // Serves a socket that is already connected, and takes it over.
  void Serve(int socket);

 private:
  HttpServer(FrontDoor& door, HttpSite site);

  void Accept(int socket);

  FrontDoor& door_;
  const std::shared_ptr<const HttpSite> site_;
  TlsContext tls_;
  Address address_;
  std::map<HttpConnection*, std::shared_ptr<HttpConnection>> connections_;  // The loop's.
  std::unique_ptr<Listener> listener_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_HTTP_HTTP_SERVER_H_
