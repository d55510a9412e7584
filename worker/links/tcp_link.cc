#include "worker/links/tcp_link.h"

#include <fcntl.h>

#include <optional>
#include <utility>

#include "base/clock.h"
#include "base/status.h"
#include "boost/asio/io_context.hpp"
#include "boost/asio/ip/tcp.hpp"
#include "boost/asio/read.hpp"
#include "boost/asio/write.hpp"

namespace plimsoll {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

// Asio's operations, waited for on the calling thread.
class TcpLink final : public Communicator {
 public:
  explicit TcpLink(const std::stop_token& stop)
      : stop_(stop), interrupt_(stop, [this] { context_.stop(); }) {}

  absl::Status Accept(const tcp::endpoint& own, uint64_t key,
                      const std::function<void(int port)>& announce) {
    tcp::acceptor listener(context_);
    error_code error;
    if (listener.open(own.protocol(), error) || listener.bind(own, error) ||
        listener.listen(tcp::acceptor::max_listen_connections, error)) {
      return Unavailable("cannot listen on {}: {}", own.address().to_string(), error.message());
    }
    fcntl(listener.native_handle(), F_SETFD, FD_CLOEXEC);
    announce(listener.local_endpoint().port());
    const absl::Time deadline = MonotonicNow() + kTcpConnectTimeout;
    while (true) {
      error = Await(listener, deadline, [&](auto done) { listener.async_accept(socket_, done); });
      if (error == asio::error::timed_out) break;
      if (error) return Unavailable("cannot accept a connection: {}", error.message());
      Prepare();
      uint64_t offered = 0;
      if (Move(Transfer::kReceive, &offered, sizeof(offered), deadline).ok() && offered == key) {
        return absl::OkStatus();
      }
      socket_.close(error);
      if (MonotonicNow() >= deadline) break;
    }
    return DeadlineExceeded("nobody connected within {}", absl::FormatDuration(kTcpConnectTimeout));
  }

  absl::Status Dial(const tcp::endpoint& peer, uint64_t key) {
    const absl::Time deadline = MonotonicNow() + kTcpConnectTimeout;
    if (const error_code error =
            Await(socket_, deadline, [&](auto done) { socket_.async_connect(peer, done); })) {
      return Unavailable("cannot connect to port {}: {}", peer.port(), error.message());
    }
    Prepare();
    return Move(Transfer::kSend, &key, sizeof(key), deadline);
  }

  absl::Status AllReduce(float*, int64_t) override { return Internal("a TCP link cannot reduce"); }

  absl::Status Exchange(std::span<const Transfer> transfers) override {
    for (const Transfer& transfer : transfers) {
      RETURN_IF_ERROR(Move(transfer.direction, transfer.data, transfer.bytes, end_of_life_));
    }
    return absl::OkStatus();
  }

 private:
  void Prepare() {
    error_code ignored;
    socket_.set_option(tcp::no_delay(true), ignored);
    fcntl(socket_.native_handle(), F_SETFD, FD_CLOEXEC);
    end_of_life_ = MonotonicNow() + kTcpLinkLife;
  }

  // Runs the operation that `start` begins on `target`. At the deadline or a stop, it is timed_out.
  template <typename Target, typename Start>
  error_code Await(Target& target, absl::Time deadline, const Start& start) {
    std::optional<error_code> outcome;
    start([this, &outcome](const error_code& error, size_t bytes = 0) {
      outcome = error;
      moved_bytes_ = bytes;
    });
    context_.restart();
    if (!stop_.stop_requested())
      context_.run_for(absl::ToChronoNanoseconds(deadline - MonotonicNow()));
    if (outcome) return *outcome;
    error_code ignored;
    target.close(ignored);
    while (!outcome) {
      context_.restart();
      context_.run();
    }
    return asio::error::timed_out;
  }

  absl::Status Move(Transfer::Direction direction, void* data, int64_t bytes, absl::Time deadline) {
    const asio::mutable_buffer buffer(data, bytes);
    // By default Asio moves 64 KiB at a time, which would slow a fast link.
    const auto all_at_once = [](const error_code& error, size_t) { return error ? 0 : SIZE_MAX; };
    const error_code error = Await(socket_, deadline, [&](auto done) {
      direction == Transfer::kSend ? asio::async_write(socket_, buffer, all_at_once, done)
                                   : asio::async_read(socket_, buffer, all_at_once, done);
    });
    if (error == asio::error::timed_out) {
      return DeadlineExceeded(
          "it connected, but a transfer stalled after {} of {} bytes, as when MTUs differ",
          moved_bytes_, bytes);
    }
    if (error == asio::error::eof) return Unavailable("the other end closed the connection");
    return error ? Unavailable("the connection broke: {}", error.message()) : absl::OkStatus();
  }

  asio::io_context context_{/*concurrency_hint=*/1};
  tcp::socket socket_{context_};
  const std::stop_token stop_;
  const std::stop_callback<std::function<void()>> interrupt_;
  absl::Time end_of_life_;
  size_t moved_bytes_ = 0;  // By the last operation.
};

absl::StatusOr<tcp::endpoint> ParseNumeric(const Address& address) {
  error_code error;
  const asio::ip::address number = asio::ip::make_address(address.host, error);
  if (error) return InvalidArgument("'{}' is not a numeric address", address.ToString());
  return tcp::endpoint(number, address.port);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Communicator>> AcceptTcpLink(
    const std::string& address, uint64_t key, const std::function<void(int port)>& announce,
    const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const tcp::endpoint own, ParseNumeric({address, 0}));
  auto link = std::make_unique<TcpLink>(stop);
  RETURN_IF_ERROR(link->Accept(own, key, announce));
  return link;
}

absl::StatusOr<std::unique_ptr<Communicator>> DialTcpLink(const Address& peer, uint64_t key,
                                                          const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const tcp::endpoint remote, ParseNumeric(peer));
  auto link = std::make_unique<TcpLink>(stop);
  RETURN_IF_ERROR(link->Dial(remote, key));
  return link;
}

}  // namespace plimsoll
