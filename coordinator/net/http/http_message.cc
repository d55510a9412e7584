#include "coordinator/net/http/http_message.h"

#include "base/status.h"
#include "boost/beast/core/buffers_to_string.hpp"
#include "boost/beast/http/basic_parser.hpp"
#include "boost/beast/http/chunk_encode.hpp"
#include "boost/beast/http/status.hpp"
#include "coordinator/net/endpoint.h"
#include "coordinator/request/request.h"

namespace plimsoll {

namespace beast = boost::beast;
namespace http = beast::http;

// Keeps only the headers that are read: Beast's own container takes 20 times the size of short
// ones.
class HttpParser::Beast final : public http::basic_parser</*isRequest=*/true> {
 public:
  HttpHead head;
  std::string body;
  int64_t head_bytes = 0;

 private:
  using Text = beast::string_view;
  using Error = beast::error_code;

  void on_request_impl(http::verb, Text method, Text target, int version, Error&) override {
    head.method.assign(method.data(), method.size());
    head.path.assign(target.data(), std::min(target.find('?'), target.size()));
    head.is_http_11 = version >= 11;
  }

  void on_field_impl(http::field name, Text spelling, Text value, Error&) override {
    if (is_header_done()) return;  // A trailer.
    // Repeats are joined, as HTTP says, so none of them passes a check that the others would fail.
    const auto keep = [value](std::string& kept) {
      kept.append(kept.empty() ? "" : ", ").append(value.data(), value.size());
    };
    if (name == http::field::host) keep(head.host);
    if (name == http::field::origin) keep(head.origin);
    if (name == http::field::authorization) keep(head.authorization);
    if (beast::iequals(spelling, "x-api-key")) keep(head.api_key);
    if (name == http::field::access_control_request_headers) keep(head.requested_headers);
    if (name == http::field::expect) {
      head.expects_continue = head.is_http_11 && beast::iequals(value, "100-continue");
    }
  }

  size_t on_body_impl(Text data, Error&) override {
    body.append(data.data(), data.size());
    return data.size();
  }
  size_t on_chunk_body_impl(uint64_t, Text data, Error& error) override {
    return on_body_impl(data, error);
  }

  void on_response_impl(int, Text, int, Error&) override {}
  void on_header_impl(Error&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, Error&) override {}
  void on_chunk_header_impl(uint64_t, Text, Error&) override {}
  void on_finish_impl(Error&) override {}
};

namespace {

absl::Status HeadersTooLarge() {
  return absl::OutOfRangeError(
      fmt::format("the request's headers are over the limit of {} bytes", kMaxHeaderBytes));
}

absl::Status ParseError(const beast::error_code& error) {
  if (error == http::error::header_limit) return HeadersTooLarge();
  if (error == http::error::body_limit) return BodyTooLarge();
  return InvalidArgument("this port speaks HTTP/1.1, and the request is not that ({})",
                         error.message());
}

}  // namespace

HttpParser::HttpParser() : beast_(std::make_unique<Beast>()) {
  beast_->header_limit(kMaxHeaderBytes);
  beast_->body_limit(kMaxRequestBytes);
}

HttpParser::~HttpParser() = default;

absl::Status HttpParser::Parse(std::string& input) {
  const bool had_head = has_head();
  beast::error_code error;
  size_t used = 0;
  while (!error && used < input.size() && !is_done() && has_head() == had_head) {
    used += beast_->put(boost::asio::const_buffer(&input[used], input.size() - used), error);
  }
  input.erase(0, used);
  if (!had_head) beast_->head_bytes += static_cast<int64_t>(used);
  if (error && error != http::error::need_more) return ParseError(error);
  // Beast's own limit covers neither headers that arrive in pieces nor those of chunks.
  const int64_t unparsed_bytes = error ? std::ssize(input) : 0;
  if (unparsed_bytes + (had_head ? 0 : head_bytes()) > kMaxHeaderBytes) return HeadersTooLarge();
  if (!had_head && has_head()) {
    beast_->head.keeps_alive = head().is_http_11 && beast_->keep_alive();
    if (const auto length = beast_->content_length()) {
      if (*length > kMaxRequestBytes) return BodyTooLarge();
      beast_->head.content_length = static_cast<int64_t>(*length);
    }
  }
  return absl::OkStatus();
}

bool HttpParser::has_head() const { return beast_->is_header_done(); }
bool HttpParser::is_done() const { return beast_->is_done(); }
const HttpHead& HttpParser::head() const { return beast_->head; }
std::string& HttpParser::body() { return beast_->body; }
int64_t HttpParser::head_bytes() const { return beast_->head_bytes; }

std::string FormatHead(int status, const HttpHeaders& headers) {
  const beast::string_view reason = http::obsolete_reason(http::int_to_status(status));
  std::string head =
      fmt::format("HTTP/1.1 {} {}\r\n", status, std::string_view(reason.data(), reason.size()));
  for (const auto& [name, value] : headers) head += fmt::format("{}: {}\r\n", name, value);
  return head + "\r\n";
}

std::string FormatChunk(std::string_view data) {
  if (data.empty()) return beast::buffers_to_string(http::make_chunk_last());
  return beast::buffers_to_string(
      http::make_chunk(boost::asio::const_buffer(data.data(), data.size())));
}

}  // namespace plimsoll
