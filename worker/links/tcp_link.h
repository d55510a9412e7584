// A plain TCP connection between two hosts' daemons, for timing. Like Gloo's and NCCL's, it is made
// to a port that the system chooses, so what blocks them blocks it.
#ifndef PLIMSOLL_WORKER_LINKS_TCP_LINK_H_
#define PLIMSOLL_WORKER_LINKS_TCP_LINK_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/address.h"
#include "kernels/communicator.h"

namespace plimsoll {

inline constexpr absl::Duration kTcpConnectTimeout = absl::Seconds(5);
// Transfers fail once a link is this old.
inline constexpr absl::Duration kTcpLinkLife = absl::Seconds(10);

// Both take a numeric address, and give a link that moves host memory, one transfer after another.

// Listens, calls `announce` with the port, and takes the first connection that starts with `key`.
absl::StatusOr<std::unique_ptr<Communicator>> AcceptTcpLink(
    const std::string& address, uint64_t key, const std::function<void(int port)>& announce,
    const std::stop_token& stop);
absl::StatusOr<std::unique_ptr<Communicator>> DialTcpLink(const Address& peer, uint64_t key,
                                                          const std::stop_token& stop);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_LINKS_TCP_LINK_H_
