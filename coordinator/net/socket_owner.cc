#include "coordinator/net/socket_owner.h"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/descriptor.h"

namespace plimsoll {

// See sock_diag(7). The kernel has answered by the time that send returns.
std::optional<uid_t> OwnerOfConnection(const Address& from, const Address& to) {
  const uint8_t family = IsIpv6(from.host) ? AF_INET6 : AF_INET;
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{.header = {.nlmsg_len = sizeof(request),
                       .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                       .nlmsg_flags = NLM_F_REQUEST},
            .body = {.sdiag_family = family,
                     .sdiag_protocol = IPPROTO_TCP,
                     .id = {.idiag_sport = htons(from.port),
                            .idiag_dport = htons(to.port),
                            .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  if (inet_pton(family, from.host.c_str(), request.body.id.idiag_src) != 1 ||
      inet_pton(family, to.host.c_str(), request.body.id.idiag_dst) != 1) {
    return std::nullopt;
  }
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  const Descriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  // A socket that has been closed shows as root's.
  if (send(kernel.get(), &request, sizeof(request), 0) != sizeof(request) ||
      recv(kernel.get(), &reply, sizeof(reply), MSG_DONTWAIT) != sizeof(reply) ||
      reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || reply.body.idiag_state != TCP_ESTABLISHED) {
    return std::nullopt;
  }
  return reply.body.idiag_uid;
}

}  // namespace plimsoll
