#ifndef PLIMSOLL_WORKER_LINKS_GLOO_COMMUNICATOR_H_
#define PLIMSOLL_WORKER_LINKS_GLOO_COMMUNICATOR_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/communicator.h"
#include "worker/links/rendezvous.h"

namespace plimsoll {

// Joins the group `name` over TCP, listening on `address`, as a HostCommunicator. A wait ends when
// the epoch does.
absl::StatusOr<std::unique_ptr<Communicator>> JoinGlooGroup(Rendezvous& rendezvous,
                                                            const std::string& name,
                                                            const std::string& address, int rank,
                                                            int size);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_LINKS_GLOO_COMMUNICATOR_H_
