#ifndef PLIMSOLL_BASE_ADDRESS_H_
#define PLIMSOLL_BASE_ADDRESS_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

struct addrinfo;

namespace plimsoll {

inline constexpr int kDefaultGrpcPort = 7470;
inline constexpr int kDefaultHttpPort = 7480;

struct Address {
  std::string host;  // A name or a number; IPv6 without brackets.
  int port = 0;      // To a listener, 0 means any free port.

  std::string ToString() const;
};

// Reads HOST:PORT, [IPV6]:PORT, HOST, or PORT and :PORT, which mean 127.0.0.1.
absl::StatusOr<Address> ParseAddress(std::string_view text, int default_port);

// The head of getaddrinfo's list.
using AddressList = std::shared_ptr<const addrinfo>;
// Takes localhost to be 127.0.0.1.
absl::StatusOr<AddressList> Resolve(const Address& address, const addrinfo& hints);

// The two ends of a connection from here to an address, as numbers.
struct Route {
  std::string local;
  std::string remote;
};

// Asks the resolver and the routing table, and sends nothing to `address`.
absl::StatusOr<Route> RouteTo(const Address& address);

// The name of this host's network interface that has the numeric address.
std::optional<std::string> InterfaceWith(std::string_view address);

// The interface's first address of that kind, as a number.
std::optional<std::string> FirstAddressOf(std::string_view interface, bool ipv6);

// Of a numeric address.
bool IsIpv6(std::string_view address);

// Whether `host` is localhost or a loopback number.
bool IsLoopback(std::string_view host);

}  // namespace plimsoll

#endif  // PLIMSOLL_BASE_ADDRESS_H_
