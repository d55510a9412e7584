// Keeps out the web pages that a user's browser has open. Any page can post to this host, though it
// cannot hide its Origin; and by rebinding its name in DNS it can read the answers too, though it
// cannot then hide that name in Host.
#ifndef PLIMSOLL_COORDINATOR_NET_HTTP_WEB_GUARD_H_
#define PLIMSOLL_COORDINATOR_NET_HTTP_WEB_GUARD_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/net/http/http_message.h"

namespace plimsoll {

struct WebGuard {
  std::string own_name;  // That the server was told to listen on.
  // As ParseOrigin and ParseHostName give them. In either, "*" allows all.
  std::vector<std::string> origins;
  std::vector<std::string> hosts;

  // PermissionDenied unless the request has no Origin, the server's own or one of `origins`.
  absl::Status CheckOrigin(const HttpHead& head) const;
  // PermissionDenied unless Host is absent, an address in numbers, a name that can only mean this
  // host, or one of `hosts`.
  absl::Status CheckHost(const HttpHead& head) const;
  // The CORS headers for any answer to the request. None unless its Origin is one of `origins`.
  HttpHeaders CorsHeaders(const HttpHead& head) const;
};

// What a browser asks before it sends a page's request. The Origin must have been checked.
bool IsPreflight(const HttpHead& head);
HttpAnswer PreflightAnswer(const HttpHead& head);

// From an origin as a user types it to how a browser sends it, such as https://chat.example.com.
absl::StatusOr<std::string> ParseOrigin(const std::string& text);
// In lower case, without a port.
absl::StatusOr<std::string> ParseHostName(const std::string& text);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_HTTP_WEB_GUARD_H_
