#ifndef PLIMSOLL_WORKER_LINKS_SHARED_MEMORY_GROUP_H_
#define PLIMSOLL_WORKER_LINKS_SHARED_MEMORY_GROUP_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/communicator.h"
#include "worker/links/rendezvous.h"

namespace plimsoll {

// Joins the group `name` through memory that its ranks share. Gives null to every rank unless all
// have the same `address` and can see rank 0's process, as those of one daemon do. A wait ends when
// the epoch does, which is also how a rank learns that a peer has died.
absl::StatusOr<std::unique_ptr<Communicator>> JoinSharedMemoryGroup(Rendezvous& rendezvous,
                                                                    const std::string& name,
                                                                    const std::string& address,
                                                                    int rank, int size);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_LINKS_SHARED_MEMORY_GROUP_H_
