#ifndef PLIMSOLL_COORDINATOR_NET_SOCKET_OWNER_H_
#define PLIMSOLL_COORDINATOR_NET_SOCKET_OWNER_H_

#include <sys/types.h>

#include <optional>

#include "base/address.h"

namespace plimsoll {

// The user who made the open TCP connection from `from` to `to`, as the kernel tells it. Absent if
// no socket of this host is the `from` end of one. Both addresses are numeric.
std::optional<uid_t> OwnerOfConnection(const Address& from, const Address& to);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_SOCKET_OWNER_H_
