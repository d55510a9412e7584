// One HTTP GET at a time, over connections that are kept open.
#ifndef PLIMSOLL_MODEL_HUB_HTTP_H_
#define PLIMSOLL_MODEL_HUB_HTTP_H_

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll {

struct HttpResponse {
  long code = 0;
  std::map<std::string, std::string> headers;  // After any redirects; names in lower case.
  std::string failure;                         // Why the transfer broke off, if it did.

  // Empty when absent.
  std::string Header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }
};

struct HttpRequest {
  std::string url;
  std::string range;  // "first-last", or empty.
  int stall_seconds = 0;
  // Gets the body of a 2xx response piece by piece. False ends the transfer, without a failure.
  std::function<bool(const HttpResponse&, std::string_view)> on_body;
  // Optional. Asked at least once a second, with the same meaning.
  std::function<bool()> keep_going;
  bool sends_token = true;
};

// Safe to use from several threads.
class HttpClient {
 public:
  // `token`, unless empty, goes to the host that a request names and to no host it redirects to.
  explicit HttpClient(std::string token);
  HttpClient(const HttpClient&) = delete;
  ~HttpClient();

  HttpResponse Get(const HttpRequest& request) const;

 private:
  void* TakeHandle() const;

  std::string token_;
  mutable std::mutex mutex_;
  mutable std::vector<void*> idle_handles_;  // CURL*, each with its open connections.
};

// Percent-encodes all but unreserved characters.
std::string UrlEscape(std::string_view text);
std::string UrlUnescape(std::string_view text);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_HUB_HTTP_H_
