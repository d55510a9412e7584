#ifndef PLIMSOLL_COORDINATOR_NET_LISTENER_H_
#define PLIMSOLL_COORDINATOR_NET_LISTENER_H_

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "base/address.h"

namespace plimsoll {

class FrontDoor;

// Accepts TCP connections, and goes on doing so after the process has run out of descriptors.
class Listener {
 public:
  // Called on the door's loop. It takes over the socket, which does not block.
  using Handler = std::function<void(int socket)>;

  // Listens on every address that the name has. A wildcard takes both IPv4 and IPv6.
  static absl::StatusOr<std::unique_ptr<Listener>> Open(FrontDoor& door, const Address& address,
                                                        const Handler& handler);
  // Not on the door's loop. The handler is not called after this.
  virtual ~Listener() = default;

  // In numbers, as it was bound. Of several, one that other hosts can reach.
  virtual const Address& address() const = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_LISTENER_H_
