// HTTP/1.1 over one connection: a request, and its answer either whole or as a stream.
#ifndef PLIMSOLL_COORDINATOR_API_HTTP_EXCHANGE_H_
#define PLIMSOLL_COORDINATOR_API_HTTP_EXCHANGE_H_

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/api/tcp_server.h"

namespace plimsoll {

inline constexpr int kMaxHeaderBytes = 32 << 10;
// For a request's headers to arrive, counted from the last answer; and then for its body.
inline constexpr absl::Duration kReadTimeout = absl::Seconds(120);
// How long a client may go without reading any of its answer.
inline constexpr absl::Duration kWriteTimeout = absl::Minutes(5);

struct HttpAnswer {
  int status = 200;
  std::string_view content_type = "application/json";
  std::vector<std::pair<std::string_view, std::string>> headers;  // Never a client's own text.
  std::string body;
};

// Reading fails with InvalidArgument for what is not HTTP, OutOfRange for what is too large, or one
// of Socket's errors.
class HttpExchange {
 public:
  // `input` holds what was read from `socket` and not yet parsed, from one exchange to the next.
  HttpExchange(Socket& socket, std::string& input);
  ~HttpExchange();

  // The body is left unread, so that a request can be refused without taking it in.
  absl::Status ReadHead();
  absl::StatusOr<std::string> ReadBody();

  std::string_view method() const;
  std::string_view path() const;  // Without the query.
  std::string_view header(std::string_view name) const;

  // OK while the client is there and the server is not stopping.
  absl::Status CheckClient() { return socket_.Check(); }

  // Sent as X-Request-Id with whatever the answer turns out to be.
  void set_request_id(std::string id) { request_id_ = std::move(id); }

  absl::Status Respond(const HttpAnswer& response);
  absl::Status BeginStream(std::string_view content_type);
  absl::Status Stream(std::string_view data);
  absl::Status EndStream();

  // Whether any of an answer was sent.
  bool answered() const { return state_ != State::kUnanswered; }
  // Whether the connection can take another request.
  bool reusable() const { return state_ == State::kComplete && KeepsAlive(); }

 private:
  enum class State { kUnanswered, kAnswering, kComplete };
  struct Parser;

  absl::Status ParseSome(absl::Time deadline);
  bool IsHttp11() const;
  bool KeepsAlive() const;
  std::string StartHead(int status, std::string_view content_type);

  Socket& socket_;
  std::string& input_;
  std::unique_ptr<Parser> parser_;
  std::string request_id_;
  size_t parsed_bytes_ = 0;
  State state_ = State::kUnanswered;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_HTTP_EXCHANGE_H_
