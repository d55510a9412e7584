#include "coordinator/net/listener.h"

#include <fcntl.h>
#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/log.h"
#include "base/status.h"
#include "boost/asio/io_context.hpp"
#include "boost/asio/ip/tcp.hpp"
#include "coordinator/net/front_door.h"

namespace plimsoll {
namespace {

using boost::asio::ip::tcp;

struct SocketOption {
  int level, name, value;
};

// Set on the listener, whose connections inherit them.
constexpr SocketOption kSocketOptions[] = {
    {SOL_SOCKET, SO_REUSEADDR, 1},  // A restart need not wait. A port in use is still refused.
    {IPPROTO_IPV6, IPV6_V6ONLY, 0},
    {IPPROTO_TCP, TCP_NODELAY, 1},
    // A host that vanishes without closing is given up after a minute.
    {SOL_SOCKET, SO_KEEPALIVE, 1},
    {IPPROTO_TCP, TCP_KEEPIDLE, 30},
    {IPPROTO_TCP, TCP_KEEPINTVL, 10},
    {IPPROTO_TCP, TCP_KEEPCNT, 3},
};

absl::StatusOr<std::vector<tcp::endpoint>> EndpointsOf(const Address& address) {
  const absl::StatusOr<AddressList> found = Resolve(address, {.ai_socktype = SOCK_STREAM});
  if (!found.ok()) return InvalidArgument("{}", Message(found.status()));
  std::vector<tcp::endpoint> endpoints;
  for (const addrinfo* entry = found->get(); entry != nullptr; entry = entry->ai_next) {
    tcp::endpoint endpoint;
    std::memcpy(endpoint.data(), entry->ai_addr, entry->ai_addrlen);
    if (std::ranges::count(endpoints, endpoint) == 0) endpoints.push_back(endpoint);
  }
  std::ranges::stable_sort(endpoints, {}, [](auto& one) { return one.address().is_loopback(); });
  return endpoints;
}

class Port : public std::enable_shared_from_this<Port> {
 public:
  Port(FrontDoor& door, Listener::Handler handler)
      : door_(door),
        handler_(std::move(handler)),
        acceptor_(door.loop().context()),
        retry_(door.loop()) {}

  // Gives `endpoint` the port that was bound.
  boost::system::error_code Bind(tcp::endpoint& endpoint) {
    boost::system::error_code error;
    tcp::endpoint bound = endpoint;
    if (endpoint.address().is_unspecified() && !acceptor_.open(tcp::v6(), error)) {
      bound = {tcp::v6(), endpoint.port()};
    } else if (acceptor_.open(endpoint.protocol(), error)) {
      return error;
    }
    fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);
    for (const auto& [level, name, value] : kSocketOptions) {
      setsockopt(acceptor_.native_handle(), level, name, &value, sizeof(value));
    }
    if (acceptor_.native_non_blocking(true, error) || acceptor_.bind(bound, error) ||
        acceptor_.listen(tcp::acceptor::max_listen_connections, error)) {
      return error;
    }
    endpoint.port(acceptor_.local_endpoint().port());
    return error;
  }

  void Await() {
    acceptor_.async_wait(tcp::acceptor::wait_read,
                         [weak = weak_from_this()](const boost::system::error_code&) {
                           if (const std::shared_ptr<Port> port = weak.lock()) port->Accept();
                         });
  }

 private:
  // With accept4, because Asio's own accept would let child processes inherit the connection.
  void Accept() {
    constexpr int kAtOnce = 128;
    for (int i = 0; i < kAtOnce; ++i) {
      const int socket =
          accept4(acceptor_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
      if (socket >= 0) {
        handler_(socket);
        // Only after taking one, so that a flood on the other port cannot shut this one.
        if (door_.connections().IsCrowded()) return Pause();
      } else if (errno == EAGAIN) {
        break;
      } else if (errno != ECONNABORTED) {
        return RetrySoon(errno);
      }
    }
    Await();
  }

  void RetrySoon(int error_number) {
    if (MonotonicNow() - last_warning_ > absl::Minutes(1)) {
      LogWarning("new connections must wait: {}", std::system_category().message(error_number));
      last_warning_ = MonotonicNow();
    }
    door_.connections().EvictOne();
    Pause();
  }

  // New connections wait in the kernel's queue.
  void Pause() {
    retry_.Set(absl::Milliseconds(25), [this] { Accept(); });
  }

  FrontDoor& door_;
  const Listener::Handler handler_;
  tcp::acceptor acceptor_;
  Timer retry_;
  absl::Time last_warning_ = absl::InfinitePast();
};

class PortListener final : public Listener {
 public:
  explicit PortListener(FrontDoor& door) : door_(door) {}
  ~PortListener() override {
    door_.loop().Run([this] { ports_.clear(); });
  }

  // On the loop. An address of the name's that is not this host's is passed over.
  boost::system::error_code Bind(std::vector<tcp::endpoint> endpoints, const Handler& handler) {
    boost::system::error_code error;
    for (tcp::endpoint& endpoint : endpoints) {
      if (!ports_.empty()) endpoint.port(address_.port);
      const auto port = std::make_shared<Port>(door_, handler);
      error = port->Bind(endpoint);
      if (error == boost::asio::error::address_in_use) return error;
      if (error) continue;
      if (ports_.empty()) address_ = {endpoint.address().to_string(), endpoint.port()};
      ports_.emplace_back(port)->Await();
    }
    return ports_.empty() ? error : boost::system::error_code();
  }

  const Address& address() const override { return address_; }

 private:
  FrontDoor& door_;
  std::vector<std::shared_ptr<Port>> ports_;
  Address address_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(FrontDoor& door, const Address& address,
                                                         const Handler& handler) {
  ASSIGN_OR_RETURN(const std::vector<tcp::endpoint> endpoints, EndpointsOf(address));
  auto listener = std::make_unique<PortListener>(door);
  boost::system::error_code error;
  door.loop().Run([&] { error = listener->Bind(endpoints, handler); });
  if (error) return Unavailable("cannot listen on {}: {}", address.ToString(), error.message());
  if (IsLoopback(listener->address().host) && !IsLoopback(address.host)) {
    LogWarning(
        "{} is {} on this host, which no other host can reach; for them, listen on 0.0.0.0 or on "
        "this host's address on their network",
        address.host, listener->address().host);
  }
  return listener;
}

}  // namespace plimsoll
