#include "base/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "base/descriptor.h"
#include "base/folded.h"
#include "base/status.h"

namespace plimsoll {
namespace {

std::string NumericHost(const sockaddr* address, socklen_t length) {
  char host[NI_MAXHOST] = "";
  getnameinfo(address, length, host, sizeof(host), nullptr, 0, NI_NUMERICHOST);
  return host;
}

struct InterfaceAddress {
  std::string interface;
  std::string address;
};

// IPv4's and IPv6's, in the system's order.
std::vector<InterfaceAddress> OwnAddresses() {
  std::vector<InterfaceAddress> addresses;
  ifaddrs* entries = nullptr;
  if (getifaddrs(&entries) != 0) return addresses;
  const absl::Cleanup free_entries = [entries] { freeifaddrs(entries); };
  for (const ifaddrs* entry = entries; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr) continue;
    std::string address = NumericHost(entry->ifa_addr, sizeof(sockaddr_in6));
    if (!address.empty()) addresses.push_back({entry->ifa_name, std::move(address)});
  }
  return addresses;
}

bool IsHostCharacter(char c) { return absl::ascii_isalnum(c) || std::strchr(".-_:%", c); }

}  // namespace

std::string Address::ToString() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

absl::StatusOr<Address> ParseAddress(std::string_view text, int default_port) {
  std::string host = Folded(text);
  std::string port = std::to_string(default_port);
  const size_t colon = host.rfind(':');
  if (host.find_first_not_of("0123456789") == std::string::npos) {
    port = std::exchange(host, "");
  } else if (colon != std::string::npos && (host.find(':') == colon || host[colon - 1] == ']')) {
    port = host.substr(colon + 1);
    host.resize(colon);
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);

  Address address{.host = host.empty() ? "127.0.0.1" : host};
  if (!std::ranges::all_of(host, IsHostCharacter) || !absl::SimpleAtoi(port, &address.port) ||
      address.port < 0 || address.port > 65535) {
    return InvalidArgument("'{}' is not an address; write HOST:PORT, such as 192.168.1.20:{}", text,
                           default_port);
  }
  return address;
}

absl::StatusOr<AddressList> Resolve(const Address& address, const addrinfo& hints) {
  addrinfo* found = nullptr;
  const std::string host = address.host == "localhost" ? "127.0.0.1" : address.host;
  if (const int error =
          getaddrinfo(host.c_str(), std::to_string(address.port).c_str(), &hints, &found)) {
    return Unavailable("cannot resolve {}: {}", address.host, gai_strerror(error));
  }
  return AddressList(found, freeaddrinfo);
}

absl::StatusOr<Route> RouteTo(const Address& address) {
  ASSIGN_OR_RETURN(const AddressList found, Resolve(address, {.ai_socktype = SOCK_DGRAM}));
  std::vector<const addrinfo*> remotes;
  for (const addrinfo* remote = found.get(); remote != nullptr; remote = remote->ai_next) {
    remotes.push_back(remote);
  }
  // IPv4 first, so that hosts which know a name by both kinds of address settle on the same.
  std::stable_partition(remotes.begin(), remotes.end(),
                        [](const addrinfo* one) { return one->ai_family == AF_INET; });
  for (const addrinfo* remote : remotes) {
    const Descriptor probe(socket(remote->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    sockaddr_storage storage;
    auto* local = reinterpret_cast<sockaddr*>(&storage);
    socklen_t length = sizeof(storage);
    if (connect(probe.get(), remote->ai_addr, remote->ai_addrlen) == 0 &&
        getsockname(probe.get(), local, &length) == 0) {
      return Route{NumericHost(local, length), NumericHost(remote->ai_addr, remote->ai_addrlen)};
    }
  }
  return Unavailable("no route to {}", address.host);
}

std::optional<std::string> InterfaceWith(std::string_view address) {
  for (const InterfaceAddress& own : OwnAddresses()) {
    if (own.address == address) return own.interface;
  }
  return std::nullopt;
}

std::optional<std::string> FirstAddressOf(std::string_view interface, bool ipv6) {
  for (const InterfaceAddress& own : OwnAddresses()) {
    if (own.interface == interface && IsIpv6(own.address) == ipv6) return own.address;
  }
  return std::nullopt;
}

bool IsIpv6(std::string_view address) { return address.find(':') != std::string_view::npos; }

bool IsLoopback(std::string_view host) {
  in_addr number;
  const bool is_ipv4 = inet_pton(AF_INET, std::string(host).c_str(), &number) == 1;
  return is_ipv4 ? ntohl(number.s_addr) >> 24 == 127 : host == "localhost" || host == "::1";
}

}  // namespace plimsoll
