#include "coordinator/api/tcp_server.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/clock.h"
#include "base/log.h"
#include "base/status.h"
#include "coordinator/api/tls_session.h"

namespace plimsoll {
namespace {

struct SocketOption {
  int level, name, value;
};

// Set on the listener, whose connections inherit them.
constexpr SocketOption kSocketOptions[] = {
    {SOL_SOCKET, SO_REUSEADDR, 1},  // A restart need not wait. A port in use is still refused.
    {IPPROTO_TCP, TCP_NODELAY, 1},
    {SOL_SOCKET, SO_SNDBUF, 64 << 10},  // Or the kernel would hold megabytes for a slow reader.
    // A host that vanishes without closing is given up after a minute.
    {SOL_SOCKET, SO_KEEPALIVE, 1},
    {IPPROTO_TCP, TCP_KEEPIDLE, 30},
    {IPPROTO_TCP, TCP_KEEPINTVL, 10},
    {IPPROTO_TCP, TCP_KEEPCNT, 3},
};

std::string LastError() { return std::system_category().message(errno); }

absl::Status PeerGone() { return Cancelled("the client closed the connection"); }

absl::StatusOr<Descriptor> Listen(const Address& address) {
  const absl::StatusOr<AddressList> resolved = Resolve(address, {.ai_socktype = SOCK_STREAM});
  if (!resolved.ok()) return InvalidArgument("{}", Message(resolved.status()));
  const AddressList& found = *resolved;
  Descriptor listener(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (listener.get() < 0) return Unavailable("cannot open a socket: {}", LastError());
  for (const SocketOption& option : kSocketOptions) {
    setsockopt(listener.get(), option.level, option.name, &option.value, sizeof(option.value));
  }
  if (bind(listener.get(), found->ai_addr, found->ai_addrlen) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return Unavailable("cannot listen on {}: {}", address.ToString(), LastError());
  }
  return listener;
}

void RaiseOpenFileLimit() {
  rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::clamp<rlim_t>(2 * kMaxConnections, limit.rlim_cur, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

Socket::Socket(Descriptor connection, int stop_event, ssl_ctx_st* tls)
    : connection_(std::move(connection)),
      stop_event_(stop_event),
      tls_(tls == nullptr ? nullptr : std::make_unique<TlsSession>(tls)) {}

Socket::~Socket() = default;

absl::Status Socket::Await(short events, absl::Time deadline) {
  pollfd watched[] = {{.fd = connection_.get(), .events = events},
                      {.fd = stop_event_, .events = POLLIN}};
  int ready;
  do {
    const timespec left =
        absl::ToTimespec(std::max(deadline - MonotonicNow(), absl::ZeroDuration()));
    ready = ppoll(watched, std::size(watched), &left, nullptr);
  } while (ready < 0 && errno == EINTR);
  if (watched[1].revents != 0) return Unavailable("the coordinator is stopping");
  return ready > 0 ? absl::OkStatus() : DeadlineExceeded("the client took too long");
}

absl::Status Socket::Read(std::string& buffer, absl::Time deadline) {
  if (!tls_) return Receive(buffer, deadline);
  const size_t old_size = buffer.size();
  while (buffer.size() == old_size) {
    std::string received;
    RETURN_IF_ERROR(Receive(received, deadline));
    if (tls_->IsPlainText(received)) {
      tls_.reset();
      return InvalidArgument("this port speaks TLS, not plain text; use https://");
    }
    const bool is_open = tls_->Decrypt(received, buffer);
    RETURN_IF_ERROR(Send(tls_->TakeOutput(), deadline - MonotonicNow()));
    if (!is_open && buffer.size() == old_size) return PeerGone();
  }
  return absl::OkStatus();
}

absl::Status Socket::Write(std::string_view data, absl::Duration patience) {
  if (!tls_) return Send(data, patience);
  return tls_->Encrypt(data) ? Send(tls_->TakeOutput(), patience) : PeerGone();
}

absl::Status Socket::Receive(std::string& buffer, absl::Time deadline) {
  while (MonotonicNow() < deadline) {
    RETURN_IF_ERROR(Await(POLLIN, deadline));
    char bytes[16 << 10];
    const ssize_t count = recv(connection_.get(), bytes, sizeof(bytes), 0);
    if (count > 0) {
      buffer.append(bytes, count);
      return absl::OkStatus();
    }
    if (count == 0 || errno != EAGAIN) return PeerGone();
  }
  return DeadlineExceeded("the client took too long");
}

absl::Status Socket::Send(std::string_view data, absl::Duration patience) {
  while (!data.empty()) {
    const ssize_t count = send(connection_.get(), data.data(), data.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      data.remove_prefix(count);
    } else if (errno == EAGAIN) {
      RETURN_IF_ERROR(Await(POLLOUT, MonotonicNow() + patience));
    } else {
      return PeerGone();
    }
  }
  return absl::OkStatus();
}

absl::Status Socket::Check() {
  const absl::Status hung_up = Await(POLLRDHUP, absl::InfinitePast());
  if (absl::IsDeadlineExceeded(hung_up)) return absl::OkStatus();
  return hung_up.ok() ? PeerGone() : hung_up;
}

void Socket::Drain(absl::Time deadline) {
  if (tls_) {
    tls_->Close();
    Send(tls_->TakeOutput(), deadline - MonotonicNow()).IgnoreError();
  }
  shutdown(connection_.get(), SHUT_WR);
  std::string discarded;
  while (Receive(discarded, deadline).ok()) discarded.clear();
}

absl::StatusOr<std::unique_ptr<TcpServer>> TcpServer::Start(const Address& address, Handler handler,
                                                            const TlsIdentity* tls) {
  std::shared_ptr<ssl_ctx_st> context;
  if (tls != nullptr) {
    ASSIGN_OR_RETURN(context, NewTlsServerContext(*tls));
  }
  RaiseOpenFileLimit();
  ASSIGN_OR_RETURN(Descriptor listener, Listen(address));
  Descriptor stop_event(eventfd(0, EFD_CLOEXEC));
  if (stop_event.get() < 0) return Unavailable("cannot create an event: {}", LastError());
  return std::unique_ptr<TcpServer>(new TcpServer(std::move(listener), std::move(stop_event),
                                                  std::move(context), std::move(handler)));
}

TcpServer::TcpServer(Descriptor listener, Descriptor stop_event, std::shared_ptr<ssl_ctx_st> tls,
                     Handler handler)
    : listener_(std::move(listener)),
      stop_event_(std::move(stop_event)),
      tls_(std::move(tls)),
      handler_(std::move(handler)),
      acceptor_([this] { AcceptUntilStopped(); }) {}

TcpServer::~TcpServer() { eventfd_write(stop_event_.get(), 1); }

int TcpServer::port() const {
  sockaddr_in6 bound{};  // The port is at the same offset in both families.
  socklen_t length = sizeof(bound);
  getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&bound), &length);
  return ntohs(bound.sin6_port);
}

void TcpServer::AcceptUntilStopped() {
  constexpr int kReapIntervalMs = 1000;
  constexpr int kRetryIntervalMs = 50;
  pollfd watched[] = {{.fd = stop_event_.get(), .events = POLLIN},
                      {.fd = listener_.get(), .events = POLLIN}};
  absl::Time last_warning = absl::InfinitePast();
  while (watched[0].revents == 0) {
    connections_.remove_if([](const Connection& connection) { return connection.finished.load(); });
    const absl::Status accepted = AcceptOne();
    if (accepted.ok()) {
      poll(watched, 2, kReapIntervalMs);
      continue;
    }
    if (MonotonicNow() - last_warning > absl::Minutes(1)) {
      LogWarning("new HTTP connections must wait: {}", Message(accepted));
      last_warning = MonotonicNow();
    }
    poll(watched, 1, kRetryIntervalMs);
  }
}

absl::Status TcpServer::AcceptOne() {
  if (connections_.size() >= kMaxConnections) {
    return ResourceExhausted("{} are open", connections_.size());
  }
  Descriptor accepted(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (accepted.get() < 0) {
    return errno == EAGAIN || errno == ECONNABORTED ? absl::OkStatus()
                                                    : Unavailable("{}", LastError());
  }
  Connection& connection = connections_.emplace_back();
  try {
    connection.thread = std::jthread([this, &connection, accepted = std::move(accepted)]() mutable {
      Socket socket(std::move(accepted), stop_event_.get(), tls_.get());
      handler_(socket);
      connection.finished = true;
    });
  } catch (const std::system_error& error) {
    connections_.pop_back();
    return ResourceExhausted("cannot start a thread: {}", error.what());
  }
  return absl::OkStatus();
}

}  // namespace plimsoll
