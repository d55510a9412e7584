#include "coordinator/net/http/byte_stream.h"

#include <utility>

#include "base/arithmetic.h"
#include "base/status.h"
#include "boost/asio/generic/stream_protocol.hpp"
#include "boost/asio/io_context.hpp"
#include "boost/asio/ssl/context.hpp"
#include "boost/asio/ssl/stream.hpp"
#include "boost/asio/write.hpp"
#include "client/tls.h"
#include "coordinator/net/event_loop.h"

namespace plimsoll {
namespace {

namespace asio = boost::asio;

using Socket =
    asio::basic_stream_socket<asio::generic::stream_protocol, asio::io_context::executor_type>;

auto HandlerFor(ByteStream::Done done) {
  return [done = std::move(done)](const boost::system::error_code& error, size_t bytes) {
    done(error ? 0 : bytes);
  };
}

void CloseQuietly(Socket& socket) {
  boost::system::error_code ignored;
  socket.close(ignored);
}

class PlainStream final : public ByteStream {
 public:
  explicit PlainStream(Socket socket) : socket_(std::move(socket)) {}

  void ReadSome(std::span<char> buffer, Done done) override {
    socket_.async_read_some(asio::buffer(buffer.data(), buffer.size()),
                            HandlerFor(std::move(done)));
  }
  void WriteAll(std::string_view data, Done done) override {
    asio::async_write(socket_, asio::buffer(data.data(), data.size()), HandlerFor(std::move(done)));
  }
  void EndOutput(bool) override {
    boost::system::error_code ignored;
    socket_.shutdown(Socket::shutdown_send, ignored);
  }
  void Close() override { CloseQuietly(socket_); }
  int64_t held_bytes() const override { return 512; }

 private:
  Socket socket_;
};

class TlsStream final : public ByteStream, public std::enable_shared_from_this<TlsStream> {
 public:
  TlsStream(Socket socket, TlsContext context)
      : context_(std::move(context)), stream_(std::move(socket), *context_) {
    SSL_set_accept_state(stream_.native_handle());
  }

  void ReadSome(std::span<char> buffer, Done done) override {
    stream_.async_read_some(asio::buffer(buffer.data(), buffer.size()),
                            HandlerFor(std::move(done)));
  }
  void WriteAll(std::string_view data, Done done) override {
    asio::async_write(stream_, asio::buffer(data.data(), data.size()), HandlerFor(std::move(done)));
  }
  void EndOutput(bool peer_has_finished) override {
    if (!peer_has_finished) return;
    stream_.async_shutdown([self = shared_from_this()](const boost::system::error_code&) {});
  }
  void Close() override { CloseQuietly(stream_.next_layer()); }
  // Asio's buffers and OpenSSL's, each for a record in both directions.
  int64_t held_bytes() const override { return 72 * kKiB; }

 private:
  const TlsContext context_;
  asio::ssl::stream<Socket> stream_;
};

}  // namespace

absl::StatusOr<TlsContext> NewTlsContext(const TlsIdentity& identity) {
  auto context = std::make_shared<asio::ssl::context>(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(context->native_handle(), TLS1_2_VERSION);
  RETURN_IF_ERROR(UseTlsIdentity(identity, context->native_handle()));
  return context;
}

std::shared_ptr<ByteStream> ByteStream::Adopt(EventLoop& loop, int socket, const TlsContext& tls) {
  Socket adopted(loop.context().get_executor());
  boost::system::error_code error;
  // Asio needs the family only to open a socket. If this fails, so will the first read.
  if (adopted.assign({AF_UNSPEC, 0}, socket, error)) close(socket);
  // Or the kernel would hold megabytes for a slow reader.
  adopted.set_option(Socket::send_buffer_size(64 * kKiB), error);
  if (tls) return std::make_shared<TlsStream>(std::move(adopted), tls);
  return std::make_shared<PlainStream>(std::move(adopted));
}

}  // namespace plimsoll
