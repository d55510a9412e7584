#ifndef PLIMSOLL_WORKER_LINKS_PEER_SOCKETS_H_
#define PLIMSOLL_WORKER_LINKS_PEER_SOCKETS_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "base/descriptor.h"
#include "worker/links/rendezvous.h"

namespace plimsoll {

// Fails, with advice, unless this host can listen on the numeric address.
absl::Status CheckOwnAddress(const std::string& address);

// A non-blocking TCP connection to each other rank of the group `name`, by rank. A rank listens on
// `address` only until its peers have come, and takes for one only who shows the random key that it
// published for it. Other connections are dropped, whatever they send or fail to.
absl::StatusOr<std::map<int, Descriptor>> ConnectPeerSockets(Rendezvous& rendezvous,
                                                             const std::string& name,
                                                             const std::string& address, int rank,
                                                             int size);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_LINKS_PEER_SOCKETS_H_
