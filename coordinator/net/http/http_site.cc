#include "coordinator/net/http/http_site.h"

#include <algorithm>

#include "base/status.h"

namespace plimsoll {
namespace {

bool Matches(std::string_view pattern, std::string_view path) {
  return pattern.ends_with('*') ? path.starts_with(pattern.substr(0, pattern.size() - 1))
                                : path == pattern;
}

absl::Status NoSuchPath(std::string_view path, const std::vector<HttpRoute>& routes) {
  constexpr size_t kMaxQuotedBytes = 200;
  std::string known;
  for (const HttpRoute& route : routes) {
    if (!route.path.ends_with('*')) known.append(known.empty() ? "" : ", ").append(route.path);
  }
  return NotFound("there is no {}; this server has {}", path.substr(0, kMaxQuotedBytes), known);
}

}  // namespace

std::variant<HttpAnswer, const Endpoint*> HttpSite::Route(const HttpHead& head) const {
  std::string_view path = head.path;
  if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  const auto route = std::ranges::find_if(
      routes, [path](const HttpRoute& known) { return Matches(known.path, path); });
  if (route == routes.end()) return format_error(NoSuchPath(path, routes));

  absl::Status allowed = guard.CheckOrigin(head);
  // A page that rebinds its name does not have the key, so with a key any name will do.
  if (route->needs_key && (api_key.empty() || !guard.hosts.empty())) {
    allowed.Update(guard.CheckHost(head));
  }
  if (!allowed.ok()) return format_error(allowed);
  if (IsPreflight(head)) return PreflightAnswer(head);

  if (route->needs_key && !api_key.Admits(head.authorization)) {
    if (route->ask_for_key) return *route->ask_for_key;
    return format_error(absl::UnauthenticatedError(
        fmt::format("the API key is {}; send it as the header 'Authorization: Bearer KEY'",
                    head.authorization.empty() ? "missing" : "wrong")));
  }
  if (route->method != (head.method == "HEAD" ? "GET" : head.method)) {
    HttpAnswer answer =
        format_error(InvalidArgument("{} takes {}, not {}", path, route->method, head.method));
    answer.status = 405;
    answer.headers.emplace_back("Allow", route->method);
    return answer;
  }
  if (const auto* endpoint = std::get_if<Endpoint>(&route->serve)) return endpoint;
  absl::StatusOr<HttpAnswer> answer = std::get<HttpRoute::Page>(route->serve)(head);
  return answer.ok() ? *std::move(answer) : format_error(answer.status());
}

}  // namespace plimsoll
