#include "coordinator/net/http/web_guard.h"

#include <arpa/inet.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "absl/strings/ascii.h"
#include "base/address.h"
#include "base/folded.h"
#include "base/status.h"

namespace plimsoll {
namespace {

constexpr size_t kMaxQuotedBytes = 100;

bool Lists(const std::vector<std::string>& allowed, const std::string& value) {
  return std::ranges::any_of(allowed, [&](auto& entry) { return entry == "*" || entry == value; });
}

bool IsNumeric(const std::string& host) {
  in6_addr number;
  return inet_pton(AF_INET, host.c_str(), &number) == 1 ||
         inet_pton(AF_INET6, host.c_str(), &number) == 1;
}

// No stranger's DNS server answers for these.
bool NamesThisHost(const std::string& host) {
  char own[HOST_NAME_MAX + 1] = "";
  gethostname(own, HOST_NAME_MAX);
  return host == "localhost" || host.ends_with(".localhost") || host == "host.docker.internal" ||
         host == Folded(own);
}

bool HasOnly(std::string_view text, std::string_view punctuation) {
  return std::ranges::all_of(text, [punctuation](char c) {
    return absl::ascii_isalnum(c) || punctuation.find(c) != std::string_view::npos;
  });
}

constexpr std::string_view kOriginPunctuation = ":/.-_+[]";

}  // namespace

absl::Status WebGuard::CheckOrigin(const HttpHead& head) const {
  const std::string origin = Folded(head.origin);
  const std::string host = Folded(head.host);
  if (origin.empty() || origin == "http://" + host || origin == "https://" + host ||
      Lists(origins, origin)) {
    return absl::OkStatus();
  }
  return PermissionDenied("pages of {0} may not call this server; serve with --allow-origin {0}",
                          origin.substr(0, kMaxQuotedBytes));
}

absl::Status WebGuard::CheckHost(const HttpHead& head) const {
  if (head.host.empty() || Lists(hosts, "*")) return absl::OkStatus();
  const absl::StatusOr<std::string> name = ParseHostName(head.host);
  if (name.ok() &&
      (IsNumeric(*name) || *name == own_name || Lists(hosts, *name) || NamesThisHost(*name))) {
    return absl::OkStatus();
  }
  return PermissionDenied(
      "this server does not answer to the name {0}; serve with --allow-host {0}",
      name.value_or(head.host).substr(0, kMaxQuotedBytes));
}

HttpHeaders WebGuard::CorsHeaders(const HttpHead& head) const {
  if (head.origin.empty() || !HasOnly(head.origin, kOriginPunctuation) ||
      !Lists(origins, Folded(head.origin))) {
    return {};
  }
  return {{"Access-Control-Allow-Origin", head.origin},
          {"Access-Control-Expose-Headers", "X-Request-Id, Retry-After"},
          {"Vary", "Origin"}};
}

bool IsPreflight(const HttpHead& head) { return head.method == "OPTIONS" && !head.origin.empty(); }

HttpAnswer PreflightAnswer(const HttpHead& head) {
  // OpenAI's client for browsers sends headers of its own, and a wildcard leaves out Authorization.
  const bool names_headers =
      !head.requested_headers.empty() && HasOnly(head.requested_headers, "-_., ");
  return {.status = 204,
          .headers = {{"Access-Control-Allow-Methods", "GET, POST"},
                      {"Access-Control-Allow-Headers",
                       names_headers ? head.requested_headers : "Authorization, Content-Type"},
                      {"Access-Control-Allow-Private-Network", "true"},
                      {"Access-Control-Max-Age", "600"}}};
}

absl::StatusOr<std::string> ParseOrigin(const std::string& text) {
  std::string origin = Folded(text);
  if (origin == "*" || origin == "null") return origin;  // A page that is a file sends "null".
  if (origin.ends_with('/')) origin.pop_back();
  const size_t scheme_end = origin.find("://");
  if (scheme_end == 0 || scheme_end == std::string::npos || scheme_end + 3 == origin.size() ||
      origin.find('/', scheme_end + 3) != std::string::npos ||
      !HasOnly(origin, kOriginPunctuation)) {
    return InvalidArgument(
        "'{}' is not an origin; write SCHEME://HOST or SCHEME://HOST:PORT with no path, such as "
        "http://localhost:3000, or * for every page",
        text);
  }
  // A browser leaves out the scheme's own port.
  if ((origin.starts_with("http:") && origin.ends_with(":80")) ||
      (origin.starts_with("https:") && origin.ends_with(":443"))) {
    origin.resize(origin.rfind(':'));
  }
  return origin;
}

absl::StatusOr<std::string> ParseHostName(const std::string& text) {
  if (Folded(text) == "*") return "*";
  absl::StatusOr<Address> address = ParseAddress(text, kDefaultHttpPort);
  if (!address.ok() || Folded(text).empty()) {
    return InvalidArgument("'{}' is not a host's name, such as llm.example.com, or * for any",
                           text);
  }
  if (address->host.ends_with('.')) address->host.pop_back();
  return address->host;
}

}  // namespace plimsoll
