// HTTP/1.1 from bytes and to bytes, with Beast. There is no I/O here.
#ifndef PLIMSOLL_COORDINATOR_NET_HTTP_HTTP_MESSAGE_H_
#define PLIMSOLL_COORDINATOR_NET_HTTP_HTTP_MESSAGE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"

namespace plimsoll {

inline constexpr int kMaxHeaderBytes = 32 << 10;

// What the server reads of a request's head. A header that is absent is empty.
struct HttpHead {
  std::string method;
  std::string path;  // Without the query.
  std::string host;
  std::string origin;
  std::string authorization;
  std::string api_key;            // X-Api-Key, where Anthropic's clients put the key.
  std::string requested_headers;  // In a preflight.
  std::optional<int64_t> content_length;
  bool is_http_11 = false;
  bool keeps_alive = false;
  bool expects_continue = false;
};

using HttpHeaders = std::vector<std::pair<std::string_view, std::string>>;

struct HttpAnswer {
  int status = 200;
  std::string_view content_type = "application/json";
  HttpHeaders headers;
  std::string body;
  std::string_view event;  // What an error is called in a stream whose events have names.
};

// For one request.
class HttpParser {
 public:
  HttpParser();
  ~HttpParser();

  // Takes what it can from the front of `input`. It stops at the end of the head, so that a request
  // can be refused without taking in its body. Fails with InvalidArgument for what is not HTTP, and
  // with OutOfRange for what is too large.
  absl::Status Parse(std::string& input);

  bool has_head() const;
  bool is_done() const;
  const HttpHead& head() const;
  std::string& body();
  int64_t head_bytes() const;

 private:
  class Beast;

  std::unique_ptr<Beast> beast_;
};

// The status line and the headers, up to the blank line.
std::string FormatHead(int status, const HttpHeaders& headers);
// `data` as one chunk of a chunked body. If it is empty, the last chunk.
std::string FormatChunk(std::string_view data);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_HTTP_HTTP_MESSAGE_H_
