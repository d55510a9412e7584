#include "worker/links/tcp_link.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/status.h"

namespace plimsoll {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr int kStopPollMilliseconds = 50;

class TcpSocket final : public Communicator {
 public:
  TcpSocket(int descriptor, std::stop_token stop)
      : descriptor_(descriptor), stop_(std::move(stop)) {
    const int on = 1;
    setsockopt(descriptor_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  }

  int descriptor() const { return descriptor_.get(); }

  // Whether the socket became ready in time.
  bool Await(int16_t events, absl::Time deadline) const {
    pollfd entry{.fd = descriptor_.get(), .events = events};
    while (!stop_.stop_requested() && MonotonicNow() < deadline) {
      if (poll(&entry, 1, kStopPollMilliseconds) > 0) return true;
    }
    return false;
  }

  absl::Status Move(Transfer::Direction direction, void* data, int64_t bytes, absl::Time deadline) {
    const bool is_send = direction == Transfer::kSend;
    for (int64_t done = 0; done < bytes;) {
      if (!Await(is_send ? POLLOUT : POLLIN, deadline)) {
        return DeadlineExceeded(
            "it connected, but a transfer stalled after {} of {} bytes, as when MTUs differ", done,
            bytes);
      }
      char* rest = static_cast<char*>(data) + done;
      const ssize_t moved = is_send ? send(descriptor_.get(), rest, bytes - done, MSG_NOSIGNAL)
                                    : recv(descriptor_.get(), rest, bytes - done, 0);
      if (moved == 0) return Unavailable("the other end closed the connection");
      if (moved < 0 && errno != EAGAIN && errno != EINTR) {
        return Unavailable("the connection broke: {}", std::strerror(errno));
      }
      done += std::max<ssize_t>(moved, 0);
    }
    return absl::OkStatus();
  }

  absl::Status AllReduce(float*, int64_t) override { return Internal("a TCP link cannot reduce"); }

  absl::Status Exchange(std::span<const Transfer> transfers) override {
    for (const Transfer& transfer : transfers) {
      RETURN_IF_ERROR(Move(transfer.direction, transfer.data, transfer.bytes, end_of_life_));
    }
    return absl::OkStatus();
  }

 private:
  const Descriptor descriptor_;
  const std::stop_token stop_;
  const absl::Time end_of_life_ = MonotonicNow() + kTcpLinkLife;
};

absl::StatusOr<AddressList> ParseNumeric(const Address& address) {
  auto found = Resolve(address, {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM});
  return found.ok() ? found : InvalidArgument("'{}' is not a numeric address", address.ToString());
}

}  // namespace

absl::StatusOr<std::unique_ptr<Communicator>> AcceptTcpLink(
    const std::string& address, uint64_t key, const std::function<void(int port)>& announce,
    const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const AddressList own, ParseNumeric({address, 0}));
  const TcpSocket listener(socket(own->ai_family, SOCK_STREAM | kSocketFlags, 0), stop);
  sockaddr_in6 bound{};  // The port lies at the same place in both families.
  socklen_t length = sizeof(bound);
  if (bind(listener.descriptor(), own->ai_addr, own->ai_addrlen) != 0 ||
      listen(listener.descriptor(), SOMAXCONN) != 0 ||
      getsockname(listener.descriptor(), reinterpret_cast<sockaddr*>(&bound), &length) != 0) {
    return Unavailable("cannot listen on {}: {}", address, std::strerror(errno));
  }
  announce(ntohs(bound.sin6_port));
  const absl::Time deadline = MonotonicNow() + kTcpConnectTimeout;
  while (listener.Await(POLLIN, deadline)) {
    const int accepted = accept4(listener.descriptor(), nullptr, nullptr, kSocketFlags);
    if (accepted < 0) return Unavailable("cannot accept a connection: {}", std::strerror(errno));
    auto link = std::make_unique<TcpSocket>(accepted, stop);
    uint64_t offered = 0;
    if (link->Move(Transfer::kReceive, &offered, sizeof(offered), deadline).ok() &&
        offered == key) {
      return link;
    }
  }
  return DeadlineExceeded("nobody connected within {}", absl::FormatDuration(kTcpConnectTimeout));
}

absl::StatusOr<std::unique_ptr<Communicator>> DialTcpLink(const Address& peer, uint64_t key,
                                                          const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const AddressList remote, ParseNumeric(peer));
  auto link =
      std::make_unique<TcpSocket>(socket(remote->ai_family, SOCK_STREAM | kSocketFlags, 0), stop);
  const absl::Time deadline = MonotonicNow() + kTcpConnectTimeout;
  int error = connect(link->descriptor(), remote->ai_addr, remote->ai_addrlen) == 0 ? 0 : errno;
  if (error == EINPROGRESS) {
    error = ETIMEDOUT;
    socklen_t length = sizeof(error);
    if (link->Await(POLLOUT, deadline)) {
      getsockopt(link->descriptor(), SOL_SOCKET, SO_ERROR, &error, &length);
    }
  }
  if (error != 0) {
    return Unavailable("cannot connect to port {}: {}", peer.port, std::strerror(error));
  }
  RETURN_IF_ERROR(link->Move(Transfer::kSend, &key, sizeof(key), deadline));
  return link;
}

}  // namespace plimsoll
