#include "coordinator/api/http_exchange.h"

#define BOOST_BEAST_USE_STD_STRING_VIEW

#include "base/clock.h"
#include "base/status.h"
#include "boost/beast/http/parser.hpp"
#include "boost/beast/http/string_body.hpp"
#include "coordinator/request/request.h"

namespace plimsoll {

namespace http = boost::beast::http;

struct HttpExchange::Parser : http::request_parser<http::string_body> {};

namespace {

absl::Status HeadersTooLarge() {
  return absl::OutOfRangeError(
      fmt::format("the request's headers are over the limit of {} bytes", kMaxHeaderBytes));
}

absl::Status ParseError(const boost::beast::error_code& error) {
  if (error == http::error::header_limit) return HeadersTooLarge();
  if (error == http::error::body_limit) {
    return absl::OutOfRangeError(
        fmt::format("the request's body is over the limit of {} bytes", kMaxRequestBytes));
  }
  return InvalidArgument("this port speaks HTTP/1.1, and the request is not that ({})",
                         error.message());
}

}  // namespace

HttpExchange::HttpExchange(Socket& socket, std::string& input)
    : socket_(socket), input_(input), parser_(std::make_unique<Parser>()) {
  parser_->header_limit(kMaxHeaderBytes);
  parser_->body_limit(kMaxRequestBytes);
}

HttpExchange::~HttpExchange() = default;

absl::Status HttpExchange::ParseSome(absl::Time deadline) {
  if (input_.empty()) RETURN_IF_ERROR(socket_.Read(input_, deadline));
  boost::beast::error_code error;
  const size_t used = parser_->put(boost::asio::const_buffer(input_.data(), input_.size()), error);
  input_.erase(0, used);
  parsed_bytes_ += used;
  if (error != http::error::need_more) return error ? ParseError(error) : absl::OkStatus();
  // Beast's own limit covers neither headers that arrive in pieces nor those of chunks.
  const size_t header_bytes = input_.size() + (parser_->is_header_done() ? 0 : parsed_bytes_);
  if (header_bytes > kMaxHeaderBytes) return HeadersTooLarge();
  return socket_.Read(input_, deadline);
}

absl::Status HttpExchange::ReadHead() {
  const absl::Time deadline = MonotonicNow() + kReadTimeout;
  while (!parser_->is_header_done()) RETURN_IF_ERROR(ParseSome(deadline));
  return absl::OkStatus();
}

absl::StatusOr<std::string> HttpExchange::ReadBody() {
  if (IsHttp11() && boost::beast::iequals(header("Expect"), "100-continue")) {
    RETURN_IF_ERROR(socket_.Write("HTTP/1.1 100 Continue\r\n\r\n", kWriteTimeout));
  }
  const absl::Time deadline = MonotonicNow() + kReadTimeout;
  while (!parser_->is_done()) RETURN_IF_ERROR(ParseSome(deadline));
  return std::move(parser_->get().body());
}

std::string_view HttpExchange::method() const { return parser_->get().method_string(); }

std::string_view HttpExchange::path() const {
  const std::string_view target = parser_->get().target();
  return target.substr(0, target.find('?'));
}

std::string_view HttpExchange::header(std::string_view name) const { return parser_->get()[name]; }

bool HttpExchange::IsHttp11() const { return parser_->get().version() >= 11; }

bool HttpExchange::KeepsAlive() const {
  return parser_->is_done() && IsHttp11() && parser_->keep_alive();
}

std::string HttpExchange::StartHead(int status, std::string_view content_type) {
  state_ = State::kAnswering;
  return fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nCache-Control: no-store\r\n"
      "X-Content-Type-Options: nosniff\r\n{}{}",
      status, std::string(http::obsolete_reason(http::int_to_status(status))), content_type,
      request_id_.empty() ? "" : fmt::format("X-Request-Id: {}\r\n", request_id_),
      KeepsAlive() ? "" : "Connection: close\r\n");
}

absl::Status HttpExchange::Respond(const HttpAnswer& response) {
  std::string message = StartHead(response.status, response.content_type);
  for (const auto& [name, value] : response.headers) {
    message += fmt::format("{}: {}\r\n", name, value);
  }
  message += fmt::format("Content-Length: {}\r\n\r\n", response.body.size());
  if (method() != "HEAD") message += response.body;
  RETURN_IF_ERROR(socket_.Write(message, kWriteTimeout));
  state_ = State::kComplete;
  return absl::OkStatus();
}

absl::Status HttpExchange::BeginStream(std::string_view content_type) {
  std::string head = StartHead(200, content_type);
  head += "X-Accel-Buffering: no\r\n";  // Or nginx holds the stream back.
  head += IsHttp11() ? "Transfer-Encoding: chunked\r\n\r\n" : "\r\n";
  return socket_.Write(head, kWriteTimeout);
}

absl::Status HttpExchange::Stream(std::string_view data) {
  if (data.empty() || !IsHttp11()) return socket_.Write(data, kWriteTimeout);
  return socket_.Write(fmt::format("{:x}\r\n{}\r\n", data.size(), data), kWriteTimeout);
}

absl::Status HttpExchange::EndStream() {
  if (IsHttp11()) RETURN_IF_ERROR(socket_.Write("0\r\n\r\n", kWriteTimeout));
  state_ = State::kComplete;
  return absl::OkStatus();
}

}  // namespace plimsoll
